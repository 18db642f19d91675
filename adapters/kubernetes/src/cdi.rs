//! The CDI files through which a lease's variables reach containers.
//!
//! They are also the record of which claims are prepared. Like leases, they last until a reboot.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use aliquot_client::Lease;
use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::DRIVER;
use crate::cluster::ClaimId;

/// The oldest version that allows a name to start with a digit. containerd 1.7 refuses 1.0.0.
const CDI_VERSION: &str = "0.5.0";
const CLAIM_VARIABLE: &str = "ALIQUOT_CLAIM=";
const CAPS_VARIABLE: &str = "ALIQUOT_CAPS";
const MPS_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";

pub struct Specs {
    folder: PathBuf,
}

impl Specs {
    pub fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self {
            folder: folder.into(),
        })
    }

    /// Writes a claim's file, and returns the name of the CDI device in it.
    pub fn write(&self, claim: &ClaimId, lease: &Lease) -> Result<String> {
        // The runtime watches the folder, and must never see half a file.
        let path = self.path(claim);
        let draft = path.with_extension("tmp");
        fs::write(&draft, spec(claim, lease).to_string())
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(format!("{DRIVER}/claim={}", claim.uid))
    }

    pub fn remove(&self, claim: &ClaimId) -> Result<()> {
        let path = self.path(claim);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.with_context(|| format!("cannot remove {}", path.display())),
        }
    }

    pub fn is_prepared(&self, claim: &ClaimId) -> bool {
        self.path(claim).exists()
    }

    /// Every claim that has a file.
    pub fn prepared(&self) -> Result<Vec<ClaimId>> {
        let entries = fs::read_dir(&self.folder)
            .with_context(|| format!("cannot list {}", self.folder.display()))?;
        let claims = entries.flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let uid = name.strip_prefix(DRIVER)?.strip_prefix('-')?;
            read_claim(&entry.path(), uid.strip_suffix(".json")?)
        });
        Ok(claims.collect())
    }

    fn path(&self, claim: &ClaimId) -> PathBuf {
        self.folder.join(format!("{DRIVER}-{}.json", claim.uid))
    }
}

/// What the vendor's own CDI file calls the lease's device `id`. `nvidia-ctk` goes by the whole UUID,
/// which a configuration may shorten, or by the index on a Jetson.
pub fn vendors_name<'a>(id: &'a str, lease: &'a Lease) -> &'a str {
    let visible = lease.env.get("CUDA_VISIBLE_DEVICES").into_iter();
    let mut names = lease
        .devices
        .iter()
        .zip(visible.flat_map(|it| it.split(',')));
    let name = names.find(|(own, _)| *own == id).map(|(_, name)| name);
    (name.filter(|name| name.starts_with(id) || id == "tegra")).unwrap_or(id)
}

fn spec(claim: &ClaimId, lease: &Lease) -> Value {
    let variables = lease
        .env
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    let env: Vec<_> = variables
        .chain([format!("{CLAIM_VARIABLE}{claim}")])
        .collect();
    let mut edits = json!({ "env": env });
    let path = |name: &str| lease.env.get(name).map(Path::new);
    let tally = path(CAPS_VARIABLE);
    let libraries = tally.and(path("LD_AUDIT")).and_then(Path::parent);
    let needed = [(path(MPS_VARIABLE), "rw"), (tally, "rw"), (libraries, "ro")];
    let mount = |(path, access): (Option<&Path>, &str)| {
        Some(json!({ "hostPath": path?, "containerPath": path?, "options": ["bind", access] }))
    };
    let mounts: Vec<_> = needed.into_iter().filter_map(mount).collect();
    if !mounts.is_empty() {
        edits["mounts"] = mounts.into();
    }
    json!({
        "cdiVersion": CDI_VERSION,
        "kind": format!("{DRIVER}/claim"),
        "devices": [{ "name": claim.uid, "containerEdits": edits }],
    })
}

fn read_claim(path: &Path, uid: &str) -> Option<ClaimId> {
    let spec: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    let env = spec.pointer("/devices/0/containerEdits/env")?.as_array()?;
    let name = env.last()?.as_str()?.strip_prefix(CLAIM_VARIABLE)?;
    ClaimId::parse(name, uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim() -> ClaimId {
        ClaimId::parse("vision/infer-gpu", "0a-1b").unwrap()
    }

    #[test]
    fn a_file_has_the_variables_and_the_mps_mount() {
        let lease = Lease {
            env: [(MPS_VARIABLE.into(), "/run/mps".into())].into(),
            ..Lease::default()
        };
        let fixture = concat!(
            r#"{"cdiVersion":"0.5.0","devices":[{"containerEdits":{"#,
            r#""env":["CUDA_MPS_PIPE_DIRECTORY=/run/mps","ALIQUOT_CLAIM=vision/infer-gpu"],"#,
            r#""mounts":[{"containerPath":"/run/mps","hostPath":"/run/mps","options":["bind","rw"]}]"#,
            r#"},"name":"0a-1b"}],"kind":"gpu.aliquot/claim"}"#
        );
        assert_eq!(spec(&claim(), &lease).to_string(), fixture);
    }

    #[test]
    fn a_capped_pod_gets_the_libraries_and_its_own_tally_alone() {
        let env = [
            (CAPS_VARIABLE, "/h/caps/7-ab"),
            ("LD_AUDIT", "/h/caps/lib-1/a.so"),
        ];
        let lease = Lease {
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            ..Lease::default()
        };
        let mounts = json!([
            {"hostPath": "/h/caps/7-ab", "containerPath": "/h/caps/7-ab", "options": ["bind", "rw"]},
            {"hostPath": "/h/caps/lib-1", "containerPath": "/h/caps/lib-1", "options": ["bind", "ro"]},
        ]);
        assert_eq!(
            spec(&claim(), &lease)["devices"][0]["containerEdits"]["mounts"],
            mounts
        );
    }

    #[test]
    fn a_device_goes_by_the_name_that_nvidia_ctk_gives_it() {
        for (ids, visible, name) in [
            (
                &["GPU-0000", "GPU-1a2b"][..],
                "GPU-0000aa-1,GPU-1a2b3c-4",
                "GPU-1a2b3c-4",
            ),
            (&["tegra"], "0", "0"),
            (&["amd-0000:03:00.0"], "0", "amd-0000:03:00.0"),
        ] {
            let lease = Lease {
                devices: ids.iter().map(|&id| id.into()).collect(),
                env: [("CUDA_VISIBLE_DEVICES".into(), visible.into())].into(),
                ..Lease::default()
            };
            assert_eq!(vendors_name(ids[ids.len() - 1], &lease), name);
        }
    }

    #[test]
    fn files_record_what_is_prepared_and_both_steps_can_be_repeated() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("nvidia.json"), "{}").unwrap();
        let specs = Specs::open(folder.path()).unwrap();
        for _ in 0..2 {
            let device = specs.write(&claim(), &Lease::default()).unwrap();
            assert_eq!(device, "gpu.aliquot/claim=0a-1b");
            assert_eq!(specs.prepared().unwrap(), [claim()]);
        }
        for _ in 0..2 {
            specs.remove(&claim()).unwrap();
            assert_eq!(specs.prepared().unwrap(), []);
        }
    }
}
