//! Temperature and power sensors, and the rules that turn their readings into a pause or a brake.
//!
//! A [`Sensor`] says where a reading comes from, which devices it guards and at what thresholds.
//! The [`Guard`] reads the wired ones over I²C, takes the host's readings for the others, and
//! answers two questions: which devices get no new work, and is the brake on. It owns no pin and
//! no clock, and uses no heap and no floating point.
//!
//! ```
//! use aliquot_sensors::{Guard, Reading, Sensor, Source};
//!
//! let mut sensor = Sensor::new(Source::HostTemperature, 0b10);
//! sensor.pause = Some(Reading::from_millis(80_000));
//! let mut guard = Guard::new();
//! guard.configure(&[sensor], 0);
//!
//! guard.feed(0, Some(Reading::from_millis(83_500)), 1_000);
//! assert_eq!(guard.paused_devices(), 0b10);
//! assert!(!guard.braking());
//! ```
//!
//! This crate is internal to Aliquot, and its API may change in any release, except for what a board
//! must name to use `aliquot-arbiter`.
#![no_std]
#![forbid(unsafe_code)]

mod drivers;
mod fitting;
mod guard;
mod reading;
mod sensor;
mod watch;

pub use drivers::NoBus;
pub use fitting::{Button, Curve, Fan, FanStatus, Fitting, MAX_FANS, MAX_POINTS, Watchdog};
pub use guard::Guard;
pub use reading::{Reading, Unit};
pub use sensor::{InvalidSensor, MAX_SENSORS, Sensor, Source, WhenSilent};
pub use watch::{Level, Status};
