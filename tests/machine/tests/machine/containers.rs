//! Debian's Podman, as root and rootless, under the system daemon and behind the fence.

use aliquot_machine::Guest;
use serde_json::json;

use crate::fence::{ON_FIRST, apply, install};

/// `contain OPTIONS COMMAND...` runs a container on the guest's own programs. It is handed the second card, so
/// that only the fence keeps it off that.
const CONTAIN: &str = r#"#!/bin/bash
mkdir -p tree/usr
ln -sf usr/bin usr/lib usr/lib64 tree
eval "options=($1)"
exec podman run --network none --volume /usr:/usr:ro --device /dev/nvidia1 "${options[@]}" \
    --rootfs "$PWD/tree" "${@:2}"
"#;

const SETUP: &str = "mkdir -p /etc/containers/containers.conf.d
    aliquot container setup podman | tee /etc/containers/containers.conf.d/aliquot.conf";

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn a_container_passes_the_fence_to_its_own_card_as_root_and_rootless() {
    let guest = Guest::start();
    let [first, _] = install(&guest, "580.0.0").map(|card| card.uuid);
    apply(&guest, "fence = true\ngrace = '1s'");
    let nodes = |paths: &[&str]| json!({"deviceNodes": Vec::from_iter(paths.iter().map(|it| json!({"path": it})))});
    let described = json!({
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "containerEdits": nodes(&["/dev/nvidiactl", "/dev/nvidia-uvm"]),
        "devices": [{"name": first, "containerEdits": nodes(&["/dev/nvidia0"])}],
    });
    guest.write("/etc/cdi/nvidia.json", &described.to_string());
    guest.write("/usr/local/bin/contain", CONTAIN);
    guest.run(SETUP).prints("aliquot-crun");
    let request = format!("--env ALIQUOT_REQUEST=\"--gpu 1/4 --device {first}\"");

    // In a unit's own cgroup, as a Quadlet has it.
    let unit = "systemd-run --quiet --pipe --same-dir --property Delegate=yes";
    let quadlet = format!("{unit} contain '--cgroups split {request}' opens");
    assert_eq!(guest.read(&quadlet), ON_FIRST);

    // Its process is made under one of her subordinate ids, and `exec`'s is no descendant of that.
    let ana = guest.log_in("ana");
    let script = format!(
        "contain '--detach --name infer --userns keep-id {request}' sleep inf >&2
         podman exec infer opens"
    );
    assert_eq!(ana.read(&script), ON_FIRST);
    ana.run("aliquot status --wide")
        .prints(" ana ")
        .prints("[infer] sleep inf");
    assert_eq!(ana.read("aliquot release 2 >&2; podman wait infer"), "137");
}
