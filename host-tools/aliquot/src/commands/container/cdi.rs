//! The vendor's CDI files, which say what a container needs to use each GPU: device files, libraries
//! and hooks. The engine cannot apply them for us, since the GPU is chosen only after it has.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::config::{self, Variables};

pub const NVIDIA: &str = "nvidia.com/gpu";
/// A device in the first replaces one of its name in the second.
const FOLDERS: [&str; 2] = ["/var/run/cdi", "/etc/cdi"];

/// All the files of one kind.
pub struct Vendor {
    kind: String,
    specs: Vec<Spec>,
    /// Why some files could not be read. They may be another vendor's.
    faults: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    kind: String,
    devices: Vec<Device>,
    #[serde(default)]
    container_edits: Edits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: Edits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Edits {
    env: Vec<String>,
    device_nodes: Vec<Node>,
    mounts: Vec<Mount>,
    hooks: Vec<Hook>,
    additional_gids: Vec<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    path: String,
    host_path: Option<String>,
    permissions: Option<String>,
    file_mode: Option<u32>,
    uid: Option<u32>,
    gid: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    host_path: String,
    container_path: String,
    r#type: Option<String>,
    #[serde(default)]
    options: Vec<String>,
}

#[derive(Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Hook {
    #[serde(skip_serializing)]
    hook_name: String,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    env: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<u32>,
}

impl Vendor {
    /// Fails if no file is of this kind.
    pub fn load(kind: &str) -> Result<Self> {
        let files = FOLDERS.iter().flat_map(fs::read_dir).flatten().flatten();
        let is_spec = |it: &PathBuf| {
            it.extension()
                .is_some_and(|it| it == "json" || it == "yaml")
        };
        let mut vendor = Self {
            kind: kind.into(),
            specs: Vec::new(),
            faults: Vec::new(),
        };
        for path in files.map(|it| it.path()).filter(is_spec) {
            let parse = || anyhow::Ok(serde_yaml_ng::from_slice::<Spec>(&fs::read(&path)?)?);
            match parse() {
                Ok(spec) if spec.kind == kind => vendor.specs.push(spec),
                Ok(_) => {}
                Err(error) => (vendor.faults).push(format!("{}: {error}", path.display())),
            }
        }
        match vendor.specs.is_empty() {
            true => Err(vendor.lacks(kind)),
            false => Ok(vendor),
        }
    }

    /// Gives a container the devices of these names, and returns the variables that they come with.
    pub fn add(&self, config: &mut Value, names: &[&str]) -> Result<Variables> {
        let (mut variables, mut begun) = (Variables::new(), Vec::new());
        for name in names {
            let found = self.specs.iter().enumerate().find_map(|(place, spec)| {
                Some((place, spec.devices.iter().find(|it| it.name == *name)?))
            });
            let (place, device) =
                found.ok_or_else(|| self.lacks(&format!("{}={name}", self.kind)))?;
            let shared = (!begun.contains(&place)).then_some(&self.specs[place].container_edits);
            begun.push(place);
            for edits in shared.into_iter().chain([&device.container_edits]) {
                (edits.apply(config, &mut variables))
                    .map_err(|it| anyhow!("{it:#}; {}", self.fix()))?;
            }
        }
        Ok(variables)
    }

    fn lacks(&self, what: &str) -> anyhow::Error {
        let faults = String::from_iter(self.faults.iter().map(|it| format!(" (cannot read {it})")));
        let (folders, fix) = (FOLDERS.join(" or "), self.fix());
        anyhow!("no CDI file in {folders} describes {what}{faults}; {fix}")
    }

    fn fix(&self) -> &str {
        match &*self.kind {
            NVIDIA => {
                "run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, or with no \
                GPU give `aliquot container setup` the flag `--cdi-kind none`"
            }
            _ => "write the CDI file afresh, with each device named by its id in `aliquot status`",
        }
    }
}

impl Edits {
    fn apply(&self, config: &mut Value, variables: &mut Variables) -> Result<()> {
        let pairs = self.env.iter().filter_map(|it| it.split_once('='));
        variables.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        for node in &self.device_nodes {
            node.apply(config)?;
        }
        for it in &self.mounts {
            let kind = it.r#type.as_deref().unwrap_or("bind");
            config::mount(
                config,
                &it.host_path,
                &it.container_path,
                kind,
                json!(it.options),
            );
        }
        for hook in &self.hooks {
            config::list(&mut config["hooks"][&hook.hook_name]).push(json!(hook));
        }
        for gid in self.additional_gids.iter().filter(|&&it| it != 0) {
            config::list(&mut config["process"]["user"]["additionalGids"]).push(json!(gid));
        }
        Ok(())
    }
}

impl Node {
    /// The numbers are those of the host's file, since some change from boot to boot.
    fn apply(&self, config: &mut Value) -> Result<()> {
        let source = self.host_path.as_ref().unwrap_or(&self.path);
        let file = fs::metadata(source).with_context(|| format!("the CDI file names {source}"))?;
        let kind = match file.file_type() {
            it if it.is_char_device() => "c",
            it if it.is_block_device() => "b",
            _ => bail!("the CDI file names {source}, which is no device"),
        };
        let (major, minor) = (
            rustix::fs::major(file.rdev()),
            rustix::fs::minor(file.rdev()),
        );
        let user = &config["process"]["user"];
        let owner = |stated: Option<u32>, id| stated.map(u64::from).or(user[id].as_u64());
        let device = json!({
            "path": self.path, "type": kind, "major": major, "minor": minor,
            "fileMode": self.file_mode.unwrap_or(file.mode()) & 0o777,
            "uid": owner(self.uid, "uid").unwrap_or(0), "gid": owner(self.gid, "gid").unwrap_or(0),
        });
        let devices = config::list(&mut config["linux"]["devices"]);
        devices.retain(|it| it["path"] != *self.path);
        devices.push(device);
        let access = self.permissions.as_deref().unwrap_or("rwm");
        if access != "none" {
            config::list(&mut config["linux"]["resources"]["devices"]).push(json!({
                "allow": true, "type": kind, "major": major, "minor": minor, "access": access,
            }));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "
cdiVersion: 0.7.0
kind: nvidia.com/gpu
containerEdits:
  env: [SHARED=a=b]
  additionalGids: [0, 44]
  hooks:
  - {hookName: createContainer, path: /bin/hook, args: [hook, 755]}
devices:
- {name: 0, containerEdits: {deviceNodes: [{path: /dev/gpu0, hostPath: /dev/null}]}}
- {name: 1, containerEdits: {mounts: [{hostPath: /a, containerPath: /b, options: [bind]}]}}
- {name: gone, containerEdits: {deviceNodes: [{path: /dev/null/gone}]}}
";

    fn vendor() -> Vendor {
        Vendor {
            kind: NVIDIA.into(),
            specs: vec![serde_yaml_ng::from_str(FILE).unwrap()],
            faults: vec!["other.json: cut short".into()],
        }
    }

    #[test]
    fn two_devices_bring_what_they_share_once() {
        let mut config = json!({"process": {"user": {"uid": 7, "gid": 8}}});
        let variables = vendor().add(&mut config, &["0", "1"]).unwrap();
        assert_eq!(variables, [("SHARED".into(), "a=b".into())].into());
        let expected = json!({
            "process": {"user": {"uid": 7, "gid": 8, "additionalGids": [44]}},
            "hooks": {"createContainer": [{"path": "/bin/hook", "args": ["hook", "755"]}]},
            "mounts": [{"source": "/a", "destination": "/b", "type": "bind", "options": ["bind"]}],
            "linux": {
                "devices": [{"path": "/dev/gpu0", "type": "c", "major": 1, "minor": 3,
                             "fileMode": 0o666, "uid": 7, "gid": 8}],
                "resources": {"devices": [
                    {"allow": true, "type": "c", "major": 1, "minor": 3, "access": "rwm"}]},
            },
        });
        assert_eq!(config, expected);
    }

    #[test]
    fn a_file_that_is_out_of_date_is_named_with_the_fix() {
        for (name, cause) in [
            ("2", "nvidia.com/gpu=2 (cannot read other.json: cut short)"),
            ("gone", "names /dev/null/gone"),
        ] {
            let error = vendor()
                .add(&mut json!({}), &[name])
                .unwrap_err()
                .to_string();
            assert!(
                error.contains(cause) && error.contains("nvidia-ctk"),
                "{error}"
            );
        }
    }
}
