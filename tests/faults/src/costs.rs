//! What a lease costs on the line and in flash.

use std::collections::VecDeque;

use aliquot_core::{Cause, Hold, Request, Span};
use aliquot_journal::SECTOR_SIZE;

use crate::{Client, Rig, configuration, request};

/// The payload of one full-speed USB bulk packet.
pub const USB_PACKET: usize = 64;
/// The rated erase cycles of the Pico's flash.
const ENDURANCE: f64 = 100_000.0;
const FLASH_BYTES: f64 = (1 << 20) as f64;
const SECONDS_PER_YEAR: f64 = 365.25 * 86_400.0;
/// Times and ids are varints, so costs are measured on a box that is no longer new.
const UPTIME_MS: u64 = 100 * 86_400_000;
const EARLIER_LEASES: usize = 16_400;

/// The frames of one command.
#[derive(Clone, Debug)]
pub struct LinkCost {
    /// Which.
    pub what: &'static str,
    /// The length of each frame from the host.
    pub down: Vec<usize>,
    /// The length of each frame from the board.
    pub up: Vec<usize>,
}

/// Eight devices and eight queues with 4 KiB of names, a hundred days after the host's boot.
fn usual_box() -> Rig {
    let mut usual = configuration(8, 8);
    usual.blob = vec![b'n'; 4_096];
    let mut rig = Rig::configured(usual);
    rig.set_host_ms(UPTIME_MS);
    rig
}

fn tapped<T>(rig: &mut Rig, what: &'static str, act: impl FnOnce(&mut Rig) -> T) -> (LinkCost, T) {
    (rig.down.tap, rig.up.tap) = (Some(Vec::new()), Some(Vec::new()));
    let result = act(rig);
    // Anything that the command still owes would be sent in this time. No heartbeat is due.
    rig.wait(50);
    let lengths = |tap: Option<Vec<Vec<u8>>>| tap.iter().flatten().map(Vec::len).collect();
    let (down, up) = (lengths(rig.down.tap.take()), lengths(rig.up.tap.take()));
    (LinkCost { what, down, up }, result)
}

/// The frames of the usual commands, with both delimiters.
pub fn link_costs() -> Vec<LinkCost> {
    let mut rig = usual_box();
    let third = request(1, "1/3");
    for _ in 0..EARLIER_LEASES {
        let lease = rig.submit(third);
        rig.release(lease.id);
    }
    let sized = Request {
        gpu_mem: 8_192,
        cpu: 4_000,
        mem: 32_768,
        ..third
    };
    let hold = Hold::Deadline(Span::from_secs(3_600));
    let grants = [
        ("grant: run --gpu 1/3", third),
        ("grant: with --gpu-mem, --cpu and --mem", sized),
        (
            "grant: acquire --gpu 1/3 --ttl 1h",
            Request { hold, ..third },
        ),
    ];
    let mut costs = Vec::new();
    let mut last = None;
    for (what, request) in grants {
        let (cost, lease) = tapped(&mut rig, what, |rig| rig.submit(request));
        costs.push(cost);
        last = Some(lease.id);
    }
    let lease = last.expect("a lease");
    costs.push(tapped(&mut rig, "release", |rig| rig.release(lease)).0);

    let wholes: Vec<_> = (0..8).map(|_| rig.submit(request(2, "1"))).collect();
    let (lease, cause) = (wholes[0].id, Cause::HolderGone);
    let release = |rig: &mut Rig| rig.call(aliquot_link::Edit::Release { lease, cause });
    costs.push(tapped(&mut rig, "release, and the grant that follows", release).0);
    costs
}

/// The flash that some jobs used up.
#[derive(Clone, Copy, Debug)]
pub struct FlashCost {
    /// Erased bytes for each job, with snapshots, headers and padding.
    pub bytes_per_job: f64,
}

impl FlashCost {
    /// How long 1 MiB lasts at one job a second.
    pub fn years(&self) -> f64 {
        FLASH_BYTES * ENDURANCE / self.bytes_per_job / SECONDS_PER_YEAR
    }
}

/// Runs jobs through the usual box, which holds 16 at a time, or 32 with 32 more waiting.
pub fn flash_cost(jobs_wait: bool, jobs: u32) -> FlashCost {
    let mut rig = usual_box();
    let mut leases = VecDeque::new();
    let erases = |rig: &mut Rig| rig.board.flash().erases().iter().sum::<u32>();
    let before = erases(&mut rig);
    for _ in 0..jobs {
        leases.push_back(rig.submit(request(1, "1/4")).id);
        if leases.len() > if jobs_wait { 64 } else { 16 } {
            rig.release(leases.pop_front().expect("a lease"));
        }
        rig.events.clear();
    }
    let bytes = f64::from(erases(&mut rig) - before) * SECTOR_SIZE as f64;
    FlashCost {
        bytes_per_job: bytes / f64::from(jobs),
    }
}
