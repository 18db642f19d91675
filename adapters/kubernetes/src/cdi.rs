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

fn spec(claim: &ClaimId, lease: &Lease) -> Value {
    let variables = lease
        .env
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    let env: Vec<_> = variables
        .chain([format!("{CLAIM_VARIABLE}{claim}")])
        .collect();
    let mut edits = json!({ "env": env });
    if let Some(pipes) = lease.env.get(MPS_VARIABLE) {
        edits["mounts"] =
            json!([{ "hostPath": pipes, "containerPath": pipes, "options": ["bind", "rw"] }]);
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
