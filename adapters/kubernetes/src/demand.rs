//! From what the scheduler allocated to a request for one lease.

use std::collections::BTreeMap;

use aliquot_client::{Acquire, DeviceStatus, Gpus};
use anyhow::{Context, Result, ensure};

use crate::cluster::Share;
use crate::publish::{COMPUTE_PER_DEVICE, device_name};
use crate::quantity;

/// What a claim needs of one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Need {
    compute: u64,
    memory_mib: u64,
}

/// The devices and amounts of a claim's lease. One lease covers the whole claim, so that two claims
/// never hold a part each while they wait for the rest.
pub fn of(shares: &[&Share], devices: &[DeviceStatus]) -> Result<Acquire> {
    let mut needs = BTreeMap::<&str, Need>::new();
    let mut partition = None;
    for share in shares {
        let device = device_of(share, devices)?;
        let need = need(share, device)?;
        let total = needs.entry(&device.id).or_default();
        total.compute = total.compute.saturating_add(need.compute);
        total.memory_mib = total.memory_mib.saturating_add(need.memory_mib);
        partition = partition.or(device.partition.clone());
    }

    // Left out, memory is the same share of each device, whatever their sizes.
    let names_memory = shares
        .iter()
        .any(|share| memory_mib(share).is_ok_and(|mib| mib > 0));
    let first = *needs
        .values()
        .next()
        .context("the claim has no device of this driver")?;
    let same = |need: &Need| need.compute == first.compute && (!names_memory || *need == first);
    ensure!(
        needs.values().all(same),
        "the claim's devices ({}) were given different amounts; ask for the same of each, with the \
         constraint distinctAttribute: gpu.aliquot/id",
        needs.keys().copied().collect::<Vec<_>>().join(", ")
    );
    let units = first
        .compute
        .saturating_mul(Gpus::ONE.0 / COMPUTE_PER_DEVICE);
    Ok(Acquire {
        gpu: Some(Gpus(units).to_string()),
        gpu_mem: names_memory.then(|| format!("{}MiB", first.memory_mib)),
        count: Some(needs.len().try_into()?),
        devices: needs.into_keys().map(String::from).collect(),
        partition,
        ..Acquire::default()
    })
}

pub fn device_of<'a>(share: &Share, devices: &'a [DeviceStatus]) -> Result<&'a DeviceStatus> {
    let mut devices = devices.iter();
    let found = devices.find(|device| device_name(&device.id) == share.device);
    found.with_context(|| {
        let name = &share.device;
        format!("this node no longer has device {name}; delete the pod so that it is placed anew")
    })
}

fn need(share: &Share, device: &DeviceStatus) -> Result<Need> {
    ensure!(
        !share.admin_access,
        "request {} asks for adminAccess, which would go round the queues; leave it out",
        share.request
    );
    // A device that is not shared has no consumed capacity: the claim has all of it.
    let compute = consumed(share, "compute")?.unwrap_or(COMPUTE_PER_DEVICE);
    let memory_mib = match memory_mib(share)? {
        0 => device.gpu_mem_mib.saturating_mul(compute) / COMPUTE_PER_DEVICE,
        mib => mib,
    };
    Ok(Need {
        compute,
        memory_mib,
    })
}

fn memory_mib(share: &Share) -> Result<u64> {
    Ok(consumed(share, "memory")?.unwrap_or(0).div_ceil(1 << 20))
}

fn consumed(share: &Share, capacity: &str) -> Result<Option<u64>> {
    let parse = |text: &String| {
        quantity::parse(text).with_context(|| format!("cannot read the claim's {capacity}, {text}"))
    };
    share.consumed_capacity.get(capacity).map(parse).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(device: &str, capacity: &[(&str, &str)]) -> Share {
        let capacity = capacity.iter();
        Share {
            device: device.into(),
            consumed_capacity: capacity.map(|&(k, v)| (k.into(), v.into())).collect(),
            ..Share::default()
        }
    }

    /// The request as `gpu gpu_mem devices`, or the refusal.
    fn request(shares: &[Share]) -> String {
        let devices = [("a", 24576), ("b", 49152)].map(|(id, gpu_mem_mib)| DeviceStatus {
            id: id.into(),
            gpu_mem_mib,
            ..DeviceStatus::default()
        });
        match of(&shares.iter().collect::<Vec<_>>(), &devices) {
            Ok(request) => {
                let memory = request.gpu_mem.unwrap_or("-".into());
                format!(
                    "{} {memory} {}",
                    request.gpu.unwrap(),
                    request.devices.join(",")
                )
            }
            Err(error) => error.to_string(),
        }
    }

    const THIRD: &[(&str, &str)] = &[("compute", "1680"), ("memory", "0")];
    const SEVENTH: &[(&str, &str)] = &[("compute", "720"), ("memory", "2Gi")];

    #[test]
    fn thirds_and_sevenths_are_exact() {
        assert_eq!(request(&[share("a", THIRD)]), "1/3 - a");
        assert_eq!(request(&[share("b", SEVENTH)]), "1/7 2048MiB b");
        assert_eq!(request(&[share("a", &[])]), "1 - a");
    }

    #[test]
    fn shares_of_one_device_add_up() {
        assert_eq!(
            request(&[share("a", THIRD), share("a", SEVENTH)]),
            "10/21 10240MiB a"
        );
    }

    #[test]
    fn several_devices_need_equal_shares() {
        assert_eq!(
            request(&[share("b", THIRD), share("a", THIRD)]),
            "1/3 - a,b"
        );
        let uneven = request(&[share("a", THIRD), share("b", SEVENTH)]);
        assert!(uneven.contains("different amounts"), "{uneven}");
    }

    #[test]
    fn a_vanished_device_and_admin_access_are_refused() {
        assert!(request(&[share("c", THIRD)]).contains("no longer has device c"));
        let mut admin = share("a", THIRD);
        admin.admin_access = true;
        assert!(request(&[admin]).contains("adminAccess"));
    }
}
