//! What the driver knows of one process.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::env;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::notes::Note;
use super::{INVALID_CONTEXT, INVALID_DEVICE, INVALID_VALUE, NO_DEVICE, OUT_OF_MEMORY};
use crate::Card;
use crate::exports::read_state;

pub type Handle = u64;
pub type Outcome<T = ()> = Result<T, i32>;

thread_local! {
    pub static CURRENT: Cell<Handle> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct State {
    /// The index and the description of each card that the process sees.
    pub visible: Vec<(usize, Card)>,
    note: Option<Note>,
    mps_limit: Option<u64>,
    last_handle: Handle,
    /// Each context's device.
    pub contexts: BTreeMap<Handle, i32>,
    /// Each device's primary context, and how often it was retained.
    pub primaries: BTreeMap<i32, (Handle, u32)>,
    pub blocks: BTreeMap<Handle, Block>,
    /// The block at each mapped address.
    pub mappings: BTreeMap<Handle, Handle>,
    pub pools: BTreeMap<Handle, Pool>,
    /// The device and size of each graph's allocation nodes.
    pub graphs: BTreeMap<Handle, Vec<(i32, u64)>>,
    pub graph_memory: BTreeMap<i32, u64>,
    /// The graph that each capturing stream adds to.
    pub captures: BTreeMap<Handle, Handle>,
    pub filling: u8,
}

pub struct Block {
    /// None in the host's memory.
    pub device: Option<i32>,
    pub bytes: u64,
    /// Its context or its pool.
    pub owner: Handle,
    pub uses: u32,
}

#[derive(Default)]
pub struct Pool {
    pub device: Option<i32>,
    pub reserved: u64,
    pub used: u64,
    pub kept: u64,
}

pub fn with(call: impl FnOnce(&mut State) -> Outcome) -> Outcome {
    static STATE: Mutex<Option<State>> = Mutex::new(None);
    call(STATE.lock().unwrap().get_or_insert_default())
}

impl State {
    pub fn start(&mut self) -> Outcome {
        let mut cards: Vec<_> = read_state()
            .map_err(|_| NO_DEVICE)?
            .cards
            .into_iter()
            .enumerate()
            .collect();
        if env::var("CUDA_DEVICE_ORDER").is_ok_and(|it| it == "PCI_BUS_ID") {
            cards.sort_by_key(|(_, card)| card.bus);
        }
        let find = |name: &str| match name.parse::<usize>() {
            Ok(place) => cards.get(place).cloned(),
            Err(_) => (cards
                .iter()
                .find(|(_, it)| !name.is_empty() && it.uuid.starts_with(name)))
            .cloned(),
        };
        self.visible = match env::var("CUDA_VISIBLE_DEVICES") {
            Ok(names) => names.split(',').map_while(find).collect(),
            Err(_) => cards,
        };
        let limit = env::var("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT").ok();
        self.mps_limit = limit.and_then(|it| {
            Some(
                it.strip_prefix("0=")?
                    .strip_suffix('M')?
                    .parse::<u64>()
                    .ok()?
                    << 20,
            )
        });
        // A child of `fork` must not write into its parent's.
        if self.contexts.is_empty() {
            self.note = Some(Note::new(self.mps_limit.is_some()));
        }
        self.card(0).map(drop).map_err(|_| NO_DEVICE)
    }

    pub fn card(&self, device: i32) -> Outcome<&(usize, Card)> {
        self.visible.get(device as usize).ok_or(INVALID_DEVICE)
    }

    pub fn device(&self) -> Outcome<i32> {
        self.contexts
            .get(&CURRENT.get())
            .copied()
            .ok_or(INVALID_CONTEXT)
    }

    /// What is free on a device, and its size.
    pub fn memory(&self, device: i32) -> Outcome<(u64, u64)> {
        let (index, card) = self.card(device)?;
        let processes = super::processes(*index).chain(card.processes.iter().copied());
        let total_mib = card.total_mib - card.reserved_mib;
        let used_mib: u64 = processes.map(|it| it.mib).sum();
        Ok((total_mib.saturating_sub(used_mib) << 20, total_mib << 20))
    }

    pub fn take(&mut self, device: Option<i32>, bytes: u64) -> Outcome {
        let (Some(device), Some(note)) = (device, &self.note) else {
            return Ok(());
        };
        let held = note.on(self.card(device)?.0);
        let is_over_mps = self
            .mps_limit
            .is_some_and(|limit| held.load(Relaxed) + bytes > limit);
        // A small block comes out of a page that the process has, with no look at the card.
        if is_over_mps || (bytes >= 1 << 20 && bytes > self.memory(device)?.0) {
            return Err(OUT_OF_MEMORY);
        }
        held.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub fn give(&mut self, device: Option<i32>, bytes: u64) {
        if let (Some(Ok((card, _))), Some(note)) = (device.map(|it| self.card(it)), &self.note) {
            note.on(*card).fetch_sub(bytes, Relaxed);
        }
    }

    pub fn new_handle(&mut self) -> Handle {
        self.last_handle += 1 << 36;
        self.last_handle
    }

    /// Takes memory for a new block.
    pub fn add(&mut self, device: Option<i32>, bytes: u64, owner: Handle) -> Outcome<Handle> {
        self.take(device, bytes)?;
        Ok(self.enter(device, bytes, owner))
    }

    pub fn enter(&mut self, device: Option<i32>, bytes: u64, owner: Handle) -> Handle {
        // As with a real heap, what was just freed is given out again.
        let handle = (self.blocks.last_key_value()).map_or(1 << 60, |(last, _)| last + (1 << 36));
        let uses = 1;
        self.blocks.insert(
            handle,
            Block {
                device,
                bytes,
                owner,
                uses,
            },
        );
        handle
    }

    /// The same in this thread's context.
    pub fn add_here(&mut self, bytes: u64) -> Outcome<Handle> {
        self.add(Some(self.device()?), bytes, CURRENT.get())
    }

    pub fn release(&mut self, handle: Handle) -> Outcome {
        let block = self.blocks.get_mut(&handle).ok_or(INVALID_VALUE)?;
        block.uses -= 1;
        if let Block {
            device,
            bytes,
            owner,
            uses: 0,
        } = *block
        {
            self.blocks.remove(&handle);
            match self.pools.get_mut(&owner) {
                Some(pool) => pool.used -= bytes,
                None => self.give(device, bytes),
            }
        }
        Ok(())
    }
}

/// How the properties of an allocation or a pool begin.
#[repr(C)]
pub struct Properties([i32; 4]);

impl Properties {
    pub fn device(&self) -> Option<i32> {
        const DEVICE: i32 = 1;
        (self.0[2] == DEVICE).then_some(self.0[3])
    }
}
