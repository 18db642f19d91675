//! Four fan headers, on the PWM block.
//!
//! Two slices make the 25 kHz, and four count the tachometers' edges, so both go on during an erase.
//! A high pin turns a transistor on, which pulls the fan's line low. So a pin that is low, as it is in
//! a reset, means full speed.

use embassy_rp::pwm::{Config, Pwm};

const FREQUENCY_HZ: u32 = 25_000;

pub struct Fans {
    /// GP16 and GP17, and GP18 and GP19.
    drives: [Pwm<'static>; 2],
    tachometers: [Pwm<'static>; 4],
    percents: [[u8; 2]; 2],
}

impl Fans {
    /// The drives must have been made with [`Fans::at_full_speed`].
    pub fn new(drives: [Pwm<'static>; 2], tachometers: [Pwm<'static>; 4]) -> Self {
        Self {
            drives,
            tachometers,
            percents: [[100; 2]; 2],
        }
    }

    /// A slice that has never run holds its pins low.
    pub fn at_full_speed() -> Config {
        let mut config = Config::default();
        config.enable = false;
        config
    }

    pub fn set(&mut self, header: usize, percent: u8) {
        let (Some(drive), Some(percents)) = (
            self.drives.get_mut(header / 2),
            self.percents.get_mut(header / 2),
        ) else {
            return;
        };
        if core::mem::replace(&mut percents[header % 2], percent) != percent {
            let period = embassy_rp::clocks::clk_sys_freq() / FREQUENCY_HZ;
            let high = |percent: u8| (period * u32::from(100 - percent.min(100)) / 100) as u16;
            let mut config = Config::default();
            config.top = period as u16 - 1;
            [config.compare_a, config.compare_b] = percents.map(high);
            drive.set_config(&config);
        }
    }

    pub fn pulses(&self, header: usize) -> Option<u16> {
        self.tachometers.get(header).map(Pwm::counter)
    }
}
