//! The node's devices as ResourceSlices.
//!
//! Each device has a slice and a pool to itself: Kubernetes 1.34's scheduler stops placing claims
//! once the first device of a slice is full. A slice is never edited. Its name holds a hash of its
//! contents, so comparing names tells what to delete and what to create.

use std::collections::BTreeMap;
use std::hash::Hasher;

use aliquot_client::{DeviceState, DeviceStatus};
use anyhow::Result;
use serde_json::{Value, json};

use crate::DRIVER;
use crate::cluster::Cluster;

/// The `compute` capacity of one device. Kubernetes has no thirds, but this divides by 1 to 10, 12,
/// 14, 15 and 16, and it divides Aliquot's own unit, so no claim is rounded on either side.
pub const COMPUTE_PER_DEVICE: u64 = 5040;
const _: () = assert!(
    aliquot_client::Gpus::ONE
        .0
        .is_multiple_of(COMPUTE_PER_DEVICE)
);

const MAX_NAME_BYTES: usize = 63;
const MAX_ATTRIBUTE_BYTES: usize = 64;

/// The spec of each slice, by the slice's name.
pub type Slices = BTreeMap<String, Value>;

/// The slices that should exist. A device that is only too hot for a while stays in them.
pub fn wanted(node: &str, devices: &[DeviceStatus]) -> Slices {
    use DeviceState::{Drained, Draining, Lost};
    let offered = devices
        .iter()
        .filter(|device| !matches!(device.state, Draining | Drained | Lost));
    offered
        .map(|device| {
            let name = device_name(&device.id);
            let spec = json!({
                "driver": DRIVER,
                "nodeName": node,
                "pool": { "name": format!("{node}/{name}"), "generation": 1, "resourceSliceCount": 1 },
                "devices": [describe(&name, device)],
            });
            (format!("aliquot-{name}-{:016x}", hash(&spec.to_string())), spec)
        })
        .collect()
}

/// Makes the API server's slices equal to `wanted`.
pub fn sync(cluster: &Cluster, wanted: &Slices) -> Result<()> {
    let existing = cluster.slices()?;
    for name in existing.iter().filter(|name| !wanted.contains_key(*name)) {
        cluster.delete_slice(name)?;
        eprintln!("withdrew ResourceSlice {name}");
    }
    for (name, spec) in wanted.iter().filter(|(name, _)| !existing.contains(name)) {
        cluster.create_slice(name, spec)?;
        eprintln!("published ResourceSlice {name}");
    }
    Ok(())
}

/// A device's name in Kubernetes, which must be a DNS label: its id if that is one, or else the
/// nearest label with a hash that keeps different ids apart.
pub fn device_name(id: &str) -> String {
    let label = id.to_ascii_lowercase();
    let label = label.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let label = label.trim_matches('-');
    if label == id && id.len() <= MAX_NAME_BYTES {
        return id.into();
    }
    let suffix = format!("-{:08x}", hash(id) as u32);
    let name = format!(
        "{}{suffix}",
        shortened(label, MAX_NAME_BYTES - suffix.len())
    );
    name.trim_start_matches('-').into()
}

fn describe(name: &str, device: &DeviceStatus) -> Value {
    let text = |text: &str| json!({ "string": shortened(text, MAX_ATTRIBUTE_BYTES) });
    let compute = COMPUTE_PER_DEVICE.to_string();
    let mut described = json!({
        "name": name,
        "attributes": {
            "id": text(&device.id),
            "model": text(device.name.as_deref().unwrap_or("unknown")),
            "partition": text(device.partition.as_deref().unwrap_or("default")),
        },
        "capacity": {
            "compute": { "value": compute },
            "memory": { "value": format!("{}Mi", device.gpu_mem_mib) },
        },
    });
    if !device.whole_only {
        described["allowMultipleAllocations"] = true.into();
        described["capacity"]["compute"]["requestPolicy"] =
            json!({ "default": compute, "validRange": { "min": "1", "step": "1" } });
        // Without a default of zero, a claim that names no memory would take all of it.
        described["capacity"]["memory"]["requestPolicy"] =
            json!({ "default": "0", "validRange": { "min": "0", "step": "1Mi" } });
    }
    described
}

fn shortened(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// Claims refer to devices by name, so this must never change between releases.
fn hash(text: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(id: &str, state: DeviceState) -> DeviceStatus {
        DeviceStatus {
            id: id.into(),
            state,
            gpu_mem_mib: 1024,
            ..DeviceStatus::default()
        }
    }

    #[test]
    fn names_are_stable_labels_and_keep_ids_apart() {
        assert_eq!(device_name("gpu0"), "gpu0");
        assert_eq!(device_name("GPU-1a2b"), "gpu-1a2b-777e3022");
        assert_ne!(device_name("GPU-1a2b"), device_name("GPU_1a2b"));
        assert_eq!(device_name(&"x".repeat(128)).len(), MAX_NAME_BYTES);
        assert_eq!(device_name("é").len(), 8);
    }

    #[test]
    fn drained_and_lost_devices_are_withdrawn_and_hot_ones_are_not() {
        let ready = wanted("n", &[device("a", DeviceState::Ready)]);
        assert_eq!(wanted("n", &[device("a", DeviceState::Paused)]), ready);
        for state in [
            DeviceState::Draining,
            DeviceState::Drained,
            DeviceState::Lost,
        ] {
            assert_eq!(wanted("n", &[device("a", state)]), Slices::new());
        }
    }

    #[test]
    fn a_mig_instance_is_not_shared() {
        let mut mig = device("a", DeviceState::Ready);
        mig.whole_only = true;
        let described = describe("a", &mig);
        assert_eq!(described["allowMultipleAllocations"], Value::Null);
        assert_eq!(described["capacity"]["compute"], json!({ "value": "5040" }));
    }
}
