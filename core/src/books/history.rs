//! Past use: what each queue and each user has held on average, with the past fading by a half-life.
//!
//! A meter is brought up to date only when what it holds changes, and can be read at any time. So
//! the passing of time costs nothing, and the same changes at the same times rebuild the same
//! averages. Time counts in whole seconds, so that the milliseconds by which one arbiter is slower
//! than another seldom show.

use fixed::types::{U0F32, U32F0, U32F32};

use super::layout::Layout;
use super::sign::Sign;
use crate::amount::Amount;
use crate::ids::{QueueId, UserId};
use crate::lease::Request;
use crate::limits::{QUEUES, REMEMBERED, USERS};
use crate::past::Past;
use crate::time::{Instant, Span};

// So there is always a meter that holds nothing, to give to a newcomer.
const _: () = assert!(REMEMBERED > QUEUES && REMEMBERED > USERS);

const SECOND_MS: u64 = 1_000;

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Meter {
    /// A user's id, or a queue's identity, which outlives a queue that is made on demand.
    key: u32,
    /// The `gpu` that its leases hold.
    held: u32,
    /// One more than the second up to which `average` is right, or zero if the meter is unused.
    at: u32,
    /// In the units of `held`.
    average: U32F32,
}

const UNUSED: Meter = Meter {
    key: 0,
    held: 0,
    at: 0,
    average: U32F32::ZERO,
};

/// The present, and how fast the past fades.
#[derive(Clone, Copy)]
struct Clock {
    /// Counts on across the host's boots, and stands still between them.
    second: u32,
    /// The host's time when that second began.
    began: Instant,
    /// ln 2 over the half-life in seconds, or zero with no history.
    rate: U0F32,
}

impl Clock {
    /// The part of an average that the last `seconds` make up: 1 - e^-(rate × seconds).
    fn weight_of(&self, seconds: u32) -> U0F32 {
        const SMALL: U32F32 = U32F32::lit("0.015625");
        const ALL: U32F32 = U32F32::lit("22");
        let (mut exponent, mut halvings) = (U32F0::from_bits(seconds).wide_mul(self.rate), 0);
        if exponent >= ALL {
            return U0F32::MAX;
        }
        while exponent >= SMALL {
            (exponent, halvings) = (exponent >> 1, halvings + 1);
        }
        // Two terms of the series are within 0.005% of it. Twice the time leaves the square.
        let small = U0F32::wrapping_from_num(exponent);
        (0..halvings).fold(small - ((small * small) >> 1), |weight, _| {
            weight.saturating_add(weight - weight * weight)
        })
    }

    fn read(&self, meter: Meter) -> U32F32 {
        let seconds = self.second.wrapping_add(1).wrapping_sub(meter.at);
        if seconds == 0 || self.rate == U0F32::ZERO {
            return meter.average;
        }
        let (average, weight) = (meter.average, self.weight_of(seconds));
        let part = |amount: u32| U32F0::from_bits(amount).wide_mul(weight);
        // The fraction of a unit does not fade, which saves a product of 128 bits.
        (average - part(average.to_num())).saturating_add(part(meter.held))
    }

    fn settle(&self, meter: &mut Meter) {
        (meter.average, meter.at) = (self.read(*meter), self.second.wrapping_add(1));
    }
}

/// A hash table from which nothing is removed, only replaced.
#[derive(Clone)]
struct Meters([Meter; REMEMBERED]);

impl Meters {
    const fn home(key: u32) -> usize {
        ((key.wrapping_mul(0x9E37_79B9) >> 16) as usize * REMEMBERED) >> 16
    }

    /// The place of `key`, or else the free one where it belongs.
    fn find(&self, key: u32) -> Option<usize> {
        let start = Self::home(key);
        let is_it = |&at: &usize| self.0[at].at == 0 || self.0[at].key == key;
        ((start..REMEMBERED).find(is_it)).or_else(|| (0..start).find(is_it))
    }

    fn read(&self, clock: &Clock, key: u32) -> u32 {
        let known = self.find(key).filter(|_| clock.rate != U0F32::ZERO);
        known.map_or(0, |at| clock.read(self.0[at]).to_num())
    }

    /// The meter of `key`, up to date. In a full table it replaces the idle one that has used least.
    #[inline]
    fn open(&mut self, clock: &Clock, key: u32) -> &mut Meter {
        let at = Self::home(key);
        match self.0[at].key == key && self.0[at].at == clock.second.wrapping_add(1) {
            true => &mut self.0[at],
            false => self.find_and_settle(clock, key),
        }
    }

    #[cold]
    fn find_and_settle(&mut self, clock: &Clock, key: u32) -> &mut Meter {
        let at = self.find(key).unwrap_or_else(|| {
            let idle = (0..REMEMBERED).filter(|&at| self.0[at].held == 0);
            let use_of = |&at: &usize| (clock.read(self.0[at]).to_num::<u32>(), self.0[at].key);
            let at = idle.min_by_key(use_of).unwrap_or(0);
            self.0[at] = UNUSED;
            at
        });
        let meter = &mut self.0[at];
        meter.key = key;
        clock.settle(meter);
        meter
    }
}

#[derive(Clone)]
pub struct History {
    clock: Clock,
    queues: Meters,
    users: Meters,
}

impl History {
    pub const fn new() -> Self {
        Self {
            clock: Clock {
                second: 0,
                began: Instant(0),
                rate: U0F32::ZERO,
            },
            queues: Meters([UNUSED; REMEMBERED]),
            users: Meters([UNUSED; REMEMBERED]),
        }
    }

    pub fn clear(&mut self) {
        self.clock = Self::new().clock;
        self.queues.0.fill(UNUSED);
        self.users.0.fill(UNUSED);
    }

    /// With [`Span::ZERO`] it forgets the past, and keeps none.
    pub fn set_half_life(&mut self, half_life: Span) {
        let rate = match half_life.millis() {
            Some(0) => 0,
            Some(ms) => (u64::from(U0F32::LN_2.to_bits()) * SECOND_MS / ms.max(SECOND_MS)).max(1),
            None => 1,
        };
        let rate = U0F32::from_bits(rate as u32);
        if rate == self.clock.rate {
            return;
        }
        let meters = self.queues.0.iter_mut().chain(&mut self.users.0);
        for meter in meters.filter(|meter| meter.at != 0) {
            self.clock.settle(meter);
            if rate == U0F32::ZERO {
                meter.average = U32F32::ZERO;
            }
        }
        self.clock.rate = rate;
    }

    /// A time that lies before the last is of a new boot, and counts on from there.
    pub fn set_time(&mut self, now: Instant) {
        let clock = &mut self.clock;
        if now != Instant::NEVER && now.0.wrapping_sub(clock.began.0) >= SECOND_MS {
            let began = Instant(now.0 - now.0 % SECOND_MS);
            let seconds = began.since(clock.began) / SECOND_MS;
            (clock.second, clock.began) = (clock.second.wrapping_add(seconds as u32), began);
        }
    }

    /// Counts a lease in or out of what the user and the queues of `request` hold. `used` is added to
    /// their past.
    pub fn count(
        &mut self,
        layout: &Layout,
        request: &Request,
        gpu: u32,
        sign: Sign,
        used: U32F32,
    ) {
        let change = sign.apply(0, gpu);
        let count = |meter: &mut Meter| {
            meter.held = meter.held.wrapping_add(change);
            meter.average = { meter.average }.saturating_add(used);
        };
        count(self.users.open(&self.clock, request.user.0));
        for queue in (layout.branch(request.queue)).filter_map(|queue| layout.queue(queue)) {
            count(self.queues.open(&self.clock, queue.identity));
        }
    }

    /// What a lease that ends now has used and not been counted for. One that began in this same
    /// second counts for one second, so even the shortest jobs take turns.
    pub fn uncounted(&self, gpu: u32, since: Instant) -> U32F32 {
        let seconds = u32::from(since >= self.clock.began);
        U32F0::from_bits(gpu).wide_mul(self.clock.rate * seconds)
    }

    pub fn of_user(&self, user: UserId) -> u32 {
        self.users.read(&self.clock, user.0)
    }

    pub fn of_queue(&self, layout: &Layout, queue: QueueId) -> u32 {
        let queue = layout.queue(queue);
        queue.map_or(0, |queue| self.queues.read(&self.clock, queue.identity))
    }

    /// See [`Ledger::past`](crate::Ledger::past).
    pub fn item(&self, cursor: usize) -> Option<(Past, usize)> {
        let Some(from) = cursor.checked_sub(1) else {
            let is_kept = self.clock.rate != U0F32::ZERO;
            return is_kept.then_some((Past::Until(self.clock.began), 1));
        };
        (from..2 * REMEMBERED).find_map(|at| {
            let meter = *(self.queues.0.get(at)).unwrap_or_else(|| &self.users.0[at - REMEMBERED]);
            let average = Amount(self.clock.read(meter).to_num());
            let past = match (at < REMEMBERED, meter.key) {
                (true, identity) => Past::Queue { identity, average },
                (false, user) => Past::User {
                    user: UserId(user),
                    average,
                },
            };
            (average != Amount::ZERO).then_some((past, at + 2))
        })
    }

    pub fn restore(&mut self, past: Past) {
        let (meters, key, average) = match past {
            Past::Until(time) => return self.set_time(time),
            Past::Queue { identity, average } => (&mut self.queues, identity, average),
            Past::User { user, average } => (&mut self.users, user.0, average),
        };
        if self.clock.rate != U0F32::ZERO {
            meters.open(&self.clock, key).average = U32F32::from_num(average.0);
        }
    }

    /// Whether what the meters hold adds up to `gpu`: all users', and all the top queues'.
    pub fn holds(&self, layout: &Layout, gpu: u32) -> bool {
        let held = |queue: &crate::Queue| {
            self.queues
                .find(queue.identity)
                .map(|at| self.queues.0[at].held)
        };
        let tops = layout.config.children(QueueId::ROOT).filter_map(held);
        self.users.0.iter().map(|meter| meter.held).sum::<u32>() == gpu && tops.sum::<u32>() >= gpu
    }
}
