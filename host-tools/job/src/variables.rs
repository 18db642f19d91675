//! The variables that a job gets, and those of an outer job that it must not inherit.

use std::collections::BTreeMap;
use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Lists what was added for a job, as `NAME:CHECKSUM` with spaces between. The checksum is of the
/// value, and tells a variable that is merely inherited from one that the job has set anew.
const ADDED: &str = "ALIQUOT_ADDED";

/// Where the processes of a PyTorch job meet. `torchrun` reads the first, and other launchers the second.
const PORT_NAMES: [&str; 2] = ["PET_MASTER_PORT", "MASTER_PORT"];
/// These ports lie above those that Linux gives to outgoing connections, and belong to no service.
const FIRST_PORT: u32 = 61_000;
const PORTS: u32 = 4_096;

/// How a job's environment differs from this process's.
pub struct Variables {
    /// What is laid over it.
    pub added: BTreeMap<String, String>,
    /// What is left out of it.
    pub removed: Vec<String>,
    /// Keeps other jobs off this one's port, for as long as it is open.
    pub port_claim: Option<UnixDatagram>,
}

impl Variables {
    /// For a job whose lease has `own`, and whose keeper has `pid`.
    pub fn new(own: &BTreeMap<String, String>, pid: u32) -> Self {
        let outer = env::var(ADDED).unwrap_or_default();
        let entries = outer.split(' ').filter_map(|entry| entry.rsplit_once(':'));
        let mut removed: Vec<_> = entries
            .filter(|(name, sum)| env::var(name).is_ok_and(|value| checksum(&value) == *sum))
            .map(|(name, _)| name.to_owned())
            .collect();

        let mut added = own.clone();
        // A command that joins the lease that it is in belongs to the same submitted job.
        if own.get("ALIQUOT_LEASE") == env::var("ALIQUOT_LEASE").ok().as_ref() {
            for name in removed.iter().filter(|name| name.starts_with("ALIQUOT_")) {
                (added.entry(name.clone())).or_insert_with(|| env::var(name).unwrap_or_default());
            }
        }
        let lists = aliquot_caps::LISTS.map(|name| (name, merged(name, added.remove(name))));
        let is_set = |&name: &&str| {
            let by_caller = env::var_os(name).is_some_and(|value| !value.is_empty());
            own.contains_key(name) || (by_caller && !removed.iter().any(|it| it == name))
        };
        let port = (!PORT_NAMES.iter().any(is_set))
            .then(|| claim_port(pid))
            .flatten();
        if let Some((port, _)) = &port {
            added.extend(PORT_NAMES.map(|name| (name.to_owned(), port.to_string())));
        }
        let entries = (added.iter()).map(|(name, value)| format!("{name}:{}", checksum(value)));
        added.insert(ADDED.into(), entries.collect::<Vec<_>>().join(" "));
        for (name, list) in lists {
            match list {
                Some(list) if list.is_empty() => removed.push(name.into()),
                Some(list) => drop(added.insert(name.into(), list)),
                None => {}
            }
        }
        Self {
            added,
            removed,
            port_claim: port.map(|(_, claim)| claim),
        }
    }
}

/// The list `name` for a job whose lease has `own` in it: that and the caller's entries, without those
/// of an outer job's cap. `None` if it can stay as it is.
fn merged(name: &str, own: Option<String>) -> Option<String> {
    let inherited = env::var(name).unwrap_or_default();
    let (outer, callers): (Vec<_>, Vec<_>) = (inherited.split(':'))
        .filter(|it| !it.is_empty())
        .partition(|it| aliquot_caps::is_own_entry(it));
    let is_capped = env::var_os(aliquot_caps::VARIABLE).is_some();
    let entries = own.as_deref().into_iter().chain(callers);
    (own.is_some() || (is_capped && !outer.is_empty())).then(|| Vec::from_iter(entries).join(":"))
}

/// A port that no other job on the box has, whoever's daemon that is under. The claim is a socket
/// name with no file, which the kernel frees when its holder exits.
fn claim_port(pid: u32) -> Option<(u32, UnixDatagram)> {
    // Starting from the pid spreads jobs out, so a port rests long before it is used again.
    (pid..pid + PORTS).find_map(|turn| {
        let port = FIRST_PORT + turn % PORTS;
        let name = SocketAddr::from_abstract_name(format!("aliquot-port-{port}")).ok()?;
        Some((port, UnixDatagram::bind_addr(&name).ok()?))
    })
}

/// FNV-1a. It must stay as it is, since the outer job may have been started by another version.
fn checksum(value: &str) -> String {
    let step = |sum: u32, byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{:x}", value.bytes().fold(0x811c_9dc5, step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_claimed_is_passed_over() {
        let (first, second) = (claim_port(7).unwrap(), claim_port(7).unwrap());
        assert_ne!(first.0, second.0);
    }
}
