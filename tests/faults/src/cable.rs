//! One direction of a line that mistreats frames.

use std::collections::BTreeMap;

use fastrand::Rng;

/// Out of a thousand frames, how many meet each fate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    /// Never arrive.
    pub dropped: u32,
    /// Arrive again, later.
    pub repeated: u32,
    /// Arrive late, behind later ones.
    pub delayed: u32,
    /// Lose their beginning or their end.
    pub cut: u32,
    /// Have a bit flipped, or garbage put before them.
    pub corrupted: u32,
}

impl Noise {
    /// A line that is not there.
    pub const UNPLUGGED: Self = Self {
        dropped: 1_000,
        repeated: 0,
        delayed: 0,
        cut: 0,
        corrupted: 0,
    };
}

/// Frames on their way.
#[derive(Clone, Debug)]
pub struct Cable {
    /// What happens to those that are sent from now on.
    pub noise: Noise,
    /// How many have been mistreated.
    pub mishaps: u64,
    /// If set, every frame that is sent is also added here.
    pub tap: Option<Vec<Vec<u8>>>,
    rng: Rng,
    sent: u64,
    /// By time of arrival, and then in order.
    frames: BTreeMap<(u64, u64), Vec<u8>>,
}

impl Cable {
    /// A good one, that takes a millisecond.
    pub fn new(seed: u64) -> Self {
        Self {
            noise: Noise::default(),
            mishaps: 0,
            tap: None,
            rng: Rng::with_seed(seed),
            sent: 0,
            frames: BTreeMap::new(),
        }
    }

    /// Sends a frame.
    pub fn send(&mut self, frame: &[u8], now_ms: u64) {
        let (noise, mut frame) = (self.noise, frame.to_vec());
        if let Some(tap) = &mut self.tap {
            tap.push(frame.clone());
        }
        if self.strikes(noise.dropped) {
            return;
        }
        if self.strikes(noise.repeated) {
            let at_ms = now_ms + self.delay_ms();
            self.schedule(frame.clone(), at_ms);
        }
        if self.strikes(noise.cut) {
            let rest = frame.split_off(self.rng.usize(..frame.len()));
            frame = if self.rng.bool() { frame } else { rest };
        } else if self.strikes(noise.corrupted) {
            let (place, length) = (self.rng.usize(..frame.len()), self.rng.usize(..1_000));
            match self.rng.bool() {
                true => frame[place] ^= 1 << self.rng.u8(..8),
                false => _ = frame.splice(..0, (0..length).map(|_| self.rng.u8(..))),
            }
        }
        let delayed = self.strikes(noise.delayed);
        let at_ms = now_ms + if delayed { self.delay_ms() } else { 1 };
        self.schedule(frame, at_ms);
    }

    fn strikes(&mut self, per_thousand: u32) -> bool {
        let strikes = per_thousand > 0 && self.rng.u32(..1_000) < per_thousand;
        self.mishaps += u64::from(strikes);
        strikes
    }

    /// Mostly short, and sometimes long enough to outlast a session.
    fn delay_ms(&mut self) -> u64 {
        let longest = 2 << self.rng.u8(..13);
        self.rng.u64(1..longest)
    }

    fn schedule(&mut self, frame: Vec<u8>, at_ms: u64) {
        self.sent += 1;
        self.frames.insert((at_ms, self.sent), frame);
    }

    /// The next frame that has arrived.
    pub fn receive(&mut self, now_ms: u64) -> Option<Vec<u8>> {
        let first = self.frames.first_entry()?;
        (first.key().0 <= now_ms).then(|| first.remove())
    }

    /// When the next one arrives.
    pub fn next_ms(&self) -> Option<u64> {
        self.frames.first_key_value().map(|(&(at_ms, _), _)| at_ms)
    }

    /// Loses all that is on its way.
    pub fn clear(&mut self) {
        self.frames.clear();
    }
}
