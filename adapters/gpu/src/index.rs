//! Naming devices by number, for programs such as DeepSpeed that cannot read a UUID.
//!
//! CUDA counts only the cards that a process can open, which the daemon cannot know. So a lease also
//! carries the cards in [`CARDS`], and the job's keeper counts again.

use std::collections::BTreeMap;

use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::slot::Slot;
use crate::{Discovery, Driver, System, Vendor};

/// Each card's device file in the order of the bus, with colons between and a star before the lease's.
const CARDS: &str = "ALIQUOT_CARDS";
/// What `CUDA_VISIBLE_DEVICES` would have held.
const UUIDS: &str = "ALIQUOT_UUIDS";
/// The variable that names a job's cards to CUDA.
pub const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// Turns the variables of a lease on `slots` from UUIDs to numbers, unless those would be a guess.
/// Behind a fence, the lease's cards are the only ones that can be opened.
pub(crate) fn number(
    variables: &mut BTreeMap<String, String>,
    slots: &[&Slot],
    (system, found): (&System, &Discovery),
    is_fenced: bool,
) {
    let mut cards: Vec<_> = (found.gpus.iter())
        .filter(|gpu| gpu.vendor == Vendor::Nvidia)
        .collect();
    cards.sort_by_key(|gpu| gpu.bus);
    let mut numbers = Vec::new();
    for slot in slots {
        let is_its = |id: &str| slot.state.gpu.as_ref().is_some_and(|gpu| gpu.id == id);
        numbers.push(match cards.iter().position(|gpu| is_its(&gpu.id)) {
            Some(place) => place,
            None if slot.state.gpu.is_none() && found.nvidia == Driver::Absent => slot.place,
            None => return,
        });
    }
    // Beside MIG, or a card that does not answer, there is no telling how CUDA counts.
    if !found.faults.is_empty() || found.has_mig {
        return;
    }
    let entry = |(place, minor): (usize, Option<u32>)| {
        let star = if numbers.contains(&place) { "*" } else { "" };
        Some(format!(
            "{star}{}",
            system.root.join(format!("dev/nvidia{}", minor?)).display()
        ))
    };
    let files: Option<Vec<_>> = cards
        .iter()
        .map(|gpu| gpu.minor)
        .enumerate()
        .map(entry)
        .collect();
    variables.extend(
        files
            .filter(|it| !it.is_empty())
            .map(|it| (CARDS.into(), it.join(":"))),
    );
    if is_fenced && !cards.is_empty() {
        numbers = (0..numbers.len()).collect();
    }
    let uuids = variables.insert(VISIBLE.into(), list(numbers));
    variables.insert(UUIDS.into(), uuids.unwrap_or_default());
    variables.insert("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into());
}

/// Counts a lease's cards among those that this process can open, if its variables name them by number.
pub fn settle_indices(variables: &mut BTreeMap<String, String>) {
    let Some(cards) = variables.remove(CARDS) else {
        return;
    };
    // A file that is missing is made when CUDA starts.
    let is_open = |card: &&str| {
        let tried = access(
            card.trim_start_matches('*'),
            Access::READ_OK | Access::WRITE_OK,
        );
        !matches!(tried, Err(Errno::ACCESS | Errno::PERM))
    };
    let open = cards.split(':').filter(is_open).enumerate();
    let leased = open.filter(|(_, card)| card.starts_with('*'));
    variables.insert(VISIBLE.into(), list(leased.map(|(number, _)| number)));
}

/// Has a lease's variables name its cards by UUID, if they do so by number.
pub fn drop_indices(variables: &mut BTreeMap<String, String>) {
    variables.remove(CARDS);
    if let Some(uuids) = variables.remove(UUIDS) {
        variables.insert(VISIBLE.into(), uuids);
    }
}

fn list(numbers: impl IntoIterator<Item = usize>) -> String {
    let numbers = numbers.into_iter().map(|it| it.to_string());
    numbers.collect::<Vec<_>>().join(",")
}
