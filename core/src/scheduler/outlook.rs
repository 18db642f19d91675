//! A guess at when each device will have room for a request.

use crate::books::Books;
use crate::books::fit::Room;
use crate::books::load::Footprint;
use crate::books::pool::Slot;
use crate::books::slice::Slice;
use crate::ids::{DeviceId, DeviceSet};
use crate::lease::{Lease, Request};
use crate::limits::LEASES;
use crate::time::{HOUR_MS, Instant, Span};

/// How long `lease` is expected to go on, in milliseconds.
///
/// A job that gives a time is taken at its word. Any other is expected to run as long again as it
/// has, and for an hour at least. So the clock plays no part in a job's first minute, or for most
/// jobs in their first hour.
pub fn time_left(books: &Books, lease: &Lease, now: Instant) -> u64 {
    let (request, age) = (&lease.request, now.since(lease.since));
    let guess = age.max(HOUR_MS);
    let about_a_minute = 1 << 16;
    let left = |time: u64| time.saturating_sub(age - age % about_a_minute);
    match request.time.millis() {
        _ if lease.state.is_ending() => 0,
        _ if request.service => u64::MAX,
        None => guess,
        Some(time) if gives_time(books, request) => left(time),
        Some(time) => left(time).min(guess),
    }
}

/// Whether the time of `request` is its own, and not just its queue's `max_time`.
pub fn gives_time(books: &Books, request: &Request) -> bool {
    request.time != Span::FOREVER && request.time != books.layout.node(request.queue).max_time
}

/// What the leases among `slots` that `stay` on a device hold of it, for each of `devices`.
pub fn lasting<T: Copy>(
    books: &Books,
    slots: impl Iterator<Item = Slot>,
    devices: DeviceSet,
    judge: impl Fn(&Lease) -> T,
    stays: impl Fn(T, DeviceId) -> bool,
) -> [Slice; DeviceId::COUNT] {
    let mut lasting = [Slice::ZERO; DeviceId::COUNT];
    let entries = slots.map(|slot| books.entry(slot));
    for entry in entries.filter(|entry| !(entry.lease.devices & devices).is_empty()) {
        let verdict = judge(&entry.lease);
        Footprint::held(entry).each_slice(&books.layout, devices, |device, slice| {
            if stays(verdict, device) {
                lasting[device.index()] = lasting[device.index()].plus(slice);
            }
        });
    }
    lasting
}

/// The devices of `room` where `request` would have no room beside what is `lasting`.
pub fn too_full(room: &Room, request: &Request, lasting: &[Slice; DeviceId::COUNT]) -> DeviceSet {
    let books = room.books;
    let devices = books.layout.devices_in(room.devices).filter(|device| {
        let at = device.id.index();
        let mut free = Slice::whole(device).minus(lasting[at]);
        free.gpu_mem = free.gpu_mem.saturating_sub(books.foreign_mem[at]);
        !(books.layout.slice(request, device)).is_some_and(|slice| slice.fits_in(free))
    });
    devices.map(|device| device.id).collect()
}

/// For each device, the expected wait for room on a scale that doubles: 0 is up to two minutes, and
/// 15 is over 25 days. It is found by bisection, one bit and one look at the leases in each step.
#[derive(Clone)]
pub struct Outlook {
    pub waits: [u8; DeviceId::COUNT],
    bit: u8,
    /// How many leases the forecasts of this pass have looked at, and whether that kept one from being made.
    spent: usize,
    pub was_refused: bool,
}

impl Outlook {
    pub const fn new() -> Self {
        Self {
            waits: [0; DeviceId::COUNT],
            bit: 0,
            spent: 0,
            was_refused: false,
        }
    }

    pub fn begin_pass(&mut self) {
        self.spent = 0;
    }

    pub fn begin(&mut self) {
        self.waits.fill(0);
        (self.bit, self.was_refused) = (8, false);
    }

    /// When one request takes another's device, that one takes a third's, and so on. With a full table
    /// a pass makes only the first two of their forecasts.
    pub fn can_afford(&mut self, books: &Books) -> bool {
        self.spent += books.table.entries.len();
        self.was_refused = self.spent > 2 * LEASES;
        !self.was_refused
    }

    /// Does one step for the devices of `room`, and says whether it was the last.
    pub fn advance(&mut self, room: &Room, request: &Request, now: Instant) -> bool {
        let on_scale = |lease: &Lease| {
            let two_minutes = time_left(room.books, lease, now) >> 17;
            (u16::BITS - (two_minutes.min(1 << 14) as u16).leading_zeros()) as u8
        };
        let stays = |left: u8, device: DeviceId| left >= self.waits[device.index()] + self.bit;
        let slots = room.books.table.entries.iter().map(|(slot, _)| slot);
        let lasting = lasting(room.books, slots, room.devices, on_scale, stays);
        for device in too_full(room, request, &lasting).iter() {
            self.waits[device.index()] += self.bit;
        }
        self.bit /= 2;
        self.bit == 0
    }
}
