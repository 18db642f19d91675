//! A container's name, which engines keep from their runtime.

use std::fs;
use std::os::unix::process::parent_id;
use std::path::Path;

use serde_json::Value;

use super::config;

/// The name, or else the id as the engines shorten it.
pub fn find(id: &str, config: &Value) -> String {
    let name = from_podman().or_else(|| from_docker(id, config));
    name.unwrap_or_else(|| id.chars().take(12).collect())
}

/// Podman tells it to conmon, which starts the runtime.
fn from_podman() -> Option<String> {
    let line = fs::read_to_string(format!("/proc/{}/cmdline", parent_id())).ok()?;
    let mut words = line.split('\0');
    words.next().filter(|it| it.ends_with("conmon"))?;
    words.skip_while(|&it| it != "-n").nth(1).map(str::to_owned)
}

/// Docker's record of a container lies in the folder from which it mounts `/etc/hosts`.
fn from_docker(id: &str, config: &Value) -> Option<String> {
    config["mounts"].as_array()?.iter().find_map(|mount| {
        let source = Path::new(mount["source"].as_str()?);
        let folder = source.parent().filter(|it| it.ends_with(id))?;
        let record = config::read(&folder.join("config.v2.json"))?;
        Some(record["Name"].as_str()?.trim_start_matches('/').to_owned())
    })
}
