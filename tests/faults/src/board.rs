//! A board whose power can be cut.

use std::collections::{BTreeMap, VecDeque};

use aliquot_arbiter::{Arbiter, Light, Next, Platform, Start, Tables};
use aliquot_core::Ledger;
use aliquot_journal::MockFlash;
use aliquot_wire::{self as wire, BoardKind, ResetCause};
use embedded_hal::i2c::{self, ErrorKind, I2c, NoAcknowledgeSource, Operation};

/// The clock, the brake, the host's button, two fans, and an LM75 at every address.
#[derive(Clone, Debug, Default)]
pub struct Pins {
    /// What the sensor reads, or `None` if it does not answer.
    pub celsius: Option<i8>,
    /// The brake pin.
    pub brake: bool,
    /// What the sensor comes to read once the journal is being read, which then takes its time.
    pub celsius_while_reading: Option<i8>,
    /// Whether the brake was on before that reading had ended.
    pub braked_while_reading: bool,
    /// The fans on the first headers.
    pub fans: [Fan; 2],
    /// The board's time at each press and each release of the button.
    pub button_edges_ms: Vec<u64>,
    /// The host's kernel has closed the port.
    pub has_hung_up: bool,
    /// The board's time at its last step.
    pub uptime_ms: u64,
    reading_ms: u64,
    thermometers: BTreeMap<u8, Lm75>,
}

/// A fan of 3,000 rpm that stops below 20%, and starts again only above 50%.
#[derive(Clone, Copy, Debug)]
pub struct Fan {
    /// What it is driven at.
    pub percent: u8,
    /// It does not turn, and this is what its tachometer's line seems to say.
    pub stuck_at_rpm: Option<u64>,
    is_turning: bool,
    counted_ms: u64,
    /// Its turns, times 60,000.
    turns: u64,
}

impl Default for Fan {
    fn default() -> Self {
        Self {
            percent: 100,
            stuck_at_rpm: None,
            is_turning: true,
            counted_ms: 0,
            turns: 0,
        }
    }
}

impl Fan {
    fn pulses(&mut self, now_ms: u64) -> u16 {
        self.is_turning = self.percent >= if self.is_turning { 20 } else { 50 };
        let rpm = u64::from(self.is_turning) * u64::from(self.percent) * 30;
        let elapsed_ms = now_ms - std::mem::replace(&mut self.counted_ms, now_ms);
        self.turns += self.stuck_at_rpm.unwrap_or(rpm) * elapsed_ms;
        (self.turns / 30_000) as u16
    }
}

/// The slowest LM75 that its data sheet allows. A read abandons the conversion in progress.
#[derive(Clone, Copy, Debug, Default)]
struct Lm75 {
    /// The last conversion that finished, which is zero at power-on.
    register: i8,
    /// When it was last read, and what the conversion that began then will give.
    last_read: Option<(u64, i8)>,
}

impl Lm75 {
    const CONVERSION_MS: u64 = 300;

    fn read(&mut self, celsius: i8, now_ms: u64) -> i8 {
        let (since_ms, sample) = self.last_read.unwrap_or((0, celsius));
        match (now_ms - since_ms) / Self::CONVERSION_MS {
            0 => {}
            1 => self.register = sample,
            _ => self.register = celsius,
        }
        self.last_read = Some((now_ms, celsius));
        self.register
    }
}

impl Platform for Pins {
    type Bus = Self;

    fn now_ms(&mut self) -> u64 {
        self.uptime_ms + self.reading_ms
    }

    fn bus(&mut self) -> &mut Self {
        self
    }

    fn set_brake(&mut self, asserted: bool) {
        self.brake = asserted;
    }

    fn set_fan(&mut self, header: usize, percent: u8) {
        if let Some(fan) = self.fans.get_mut(header) {
            fan.percent = percent;
        }
    }

    fn fan_pulses(&mut self, header: usize) -> Option<u16> {
        let now_ms = self.now_ms();
        Some(self.fans.get_mut(header)?.pulses(now_ms))
    }

    fn has_button(&self) -> bool {
        true
    }

    fn set_button(&mut self, pressed: bool) {
        if pressed == self.button_edges_ms.len().is_multiple_of(2) {
            self.button_edges_ms.push(self.uptime_ms);
        }
    }

    fn take_hang_up(&mut self) -> bool {
        std::mem::take(&mut self.has_hung_up)
    }

    fn feed_watchdog(&mut self) {
        if self.celsius_while_reading.is_some() {
            self.celsius = self.celsius_while_reading;
            self.reading_ms += 50;
            self.braked_while_reading |= self.brake;
        }
    }

    fn has_bootloader(&self) -> bool {
        true
    }
}

impl i2c::ErrorType for Pins {
    type Error = ErrorKind;
}

impl I2c for Pins {
    fn transaction(&mut self, at: u8, operations: &mut [Operation<'_>]) -> Result<(), ErrorKind> {
        let absent = ErrorKind::NoAcknowledge(NoAcknowledgeSource::Address);
        let (celsius, now_ms) = (self.celsius.ok_or(absent)?, self.now_ms());
        let part = self.thermometers.entry(at).or_default();
        let register = [part.read(celsius, now_ms) as u8, 0];
        for operation in operations {
            if let Operation::Read(bytes) = operation {
                bytes.copy_from_slice(&register[..bytes.len()]);
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
enum Power {
    On(Box<Arbiter<Box<Tables>, MockFlash, Pins>>),
    Off(Box<(Box<Tables>, MockFlash, Pins)>),
}

/// The real arbiter on a flash in memory.
#[derive(Clone)]
pub struct Board {
    /// `None` only while it changes.
    power: Option<Power>,
    /// What it says of itself at its next start.
    pub start: Start,
    /// How many steps it takes in a millisecond, so that frames can arrive in the middle of a job.
    pub steps_per_ms: usize,
    /// Whether it has asked for its bootloader.
    pub in_bootloader: bool,
    started_ms: u64,
    received: VecDeque<u8>,
    wake_ms: Option<u64>,
    stalled_until_ms: u64,
}

impl Board {
    /// A board with no power. A built-in one should get a flash with a cache.
    pub fn new(kind: BoardKind, id: u64, flash: MockFlash) -> Self {
        let pins = Pins {
            celsius: Some(30),
            ..Pins::default()
        };
        let (release, build) = ([0, 1, 0], [0; 8]);
        Self {
            power: Some(Power::Off(Box::new((Box::default(), flash, pins)))),
            start: Start {
                board: wire::Board {
                    kind,
                    id,
                    release,
                    build,
                },
                cause: ResetCause::PowerOn,
                brake_was_on: false,
            },
            steps_per_ms: 1_000,
            in_bootloader: false,
            started_ms: 0,
            received: VecDeque::new(),
            wake_ms: None,
            stalled_until_ms: 0,
        }
    }

    /// Whether it lives and dies with the daemon.
    pub fn is_builtin(&self) -> bool {
        self.start.board.kind == BoardKind::BUILTIN
    }

    /// Whether it runs.
    pub fn is_on(&self) -> bool {
        matches!(self.power, Some(Power::On(_)))
    }

    /// Starts it, unless it runs.
    pub fn boot(&mut self, now_ms: u64) {
        self.power = self.power.take().map(|power| match power {
            Power::On(_) => power,
            Power::Off(parts) => {
                let (tables, mut flash, mut pins) = *parts;
                flash.power_on();
                pins.thermometers.clear();
                pins.reading_ms = 0;
                (pins.uptime_ms, self.started_ms, self.wake_ms) = (0, now_ms, Some(now_ms));
                Power::On(Box::new(Arbiter::boot(tables, flash, pins, self.start)))
            }
        });
    }

    /// Stops it where it is. A flash with a cache keeps that, as a file does when a process dies.
    pub fn halt(&mut self) {
        self.power = self.power.take().map(|power| match power {
            Power::On(arbiter) => Power::Off(Box::new(arbiter.into_parts())),
            Power::Off(_) => power,
        });
        self.pins().brake = false;
        self.pins().fans = Default::default();
        self.received.clear();
        self.wake_ms = None;
    }

    /// Stops it, and loses what was not synced.
    pub fn cut_power(&mut self) {
        self.halt();
        self.flash().cut_power();
    }

    /// Its flash.
    pub fn flash(&mut self) -> &mut MockFlash {
        match self.power.as_mut().expect("a board is on or off") {
            Power::On(arbiter) => arbiter.flash_mut(),
            Power::Off(parts) => &mut parts.1,
        }
    }

    /// Its pins.
    pub fn pins(&mut self) -> &mut Pins {
        match self.power.as_mut().expect("a board is on or off") {
            Power::On(arbiter) => arbiter.platform_mut(),
            Power::Off(parts) => &mut parts.2,
        }
    }

    /// The ledger in its RAM, while it runs.
    pub fn ledger(&self) -> Option<&Ledger> {
        match &self.power {
            Some(Power::On(arbiter)) => Some(arbiter.ledger()),
            _ => None,
        }
    }

    /// Its status light, while it runs.
    pub fn light(&self) -> Option<Light> {
        match &self.power {
            Some(Power::On(arbiter)) => Some(arbiter.light()),
            _ => None,
        }
    }

    /// Hands it bytes from the line.
    pub fn receive(&mut self, bytes: &[u8], now_ms: u64) {
        if self.is_on() {
            self.received.extend(bytes);
            self.wake_ms = Some(now_ms);
        }
    }

    /// Keeps it from running until then, as an erase does. Its clock goes on.
    pub fn stall(&mut self, until_ms: u64) {
        self.stalled_until_ms = until_ms;
    }

    /// When it next wants to [`run`](Self::run).
    pub fn wake_ms(&self) -> Option<u64> {
        self.wake_ms.map(|it| it.max(self.stalled_until_ms))
    }

    /// Runs it for this millisecond, if it is awake. If a planned cut strikes, it is off afterwards.
    pub fn run(&mut self, now_ms: u64, mut send: impl FnMut(&[u8])) {
        let Some(Power::On(arbiter)) = &mut self.power else {
            return;
        };
        if self.stalled_until_ms > now_ms || self.wake_ms.is_none_or(|wake_ms| wake_ms > now_ms) {
            return;
        }
        arbiter.platform_mut().uptime_ms = now_ms - self.started_ms;
        self.wake_ms = Some(now_ms + 1);
        for _ in 0..self.steps_per_ms {
            let taken = arbiter.receive(self.received.make_contiguous());
            self.received.drain(..taken);
            let next = arbiter.poll();
            if !arbiter.flash_mut().is_powered() {
                // The processor stopped with the write, so the rest of that step never happened.
                return self.halt();
            }
            let sent = arbiter.output().len();
            if sent > 0 {
                send(arbiter.output());
                arbiter.sent(sent);
            }
            self.in_bootloader |= next == Next::Bootloader;
            if sent == 0 && self.received.is_empty() && next != Next::Now {
                self.wake_ms = match next {
                    Next::At(at_ms) => Some((self.started_ms + at_ms).max(now_ms + 1)),
                    _ => None,
                };
                return;
            }
        }
    }
}
