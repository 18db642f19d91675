//! The values that several layouts have in their cells.

use std::str::FromStr;

use aliquot_config::text::quoted;
use aliquot_config::{BadValue, parse_amount, parse_duration, parse_gpu};
use aliquot_core::{Amount, Resource, limits};

use super::Job;

pub fn parse_ms(text: &str) -> Result<u64, BadValue> {
    parse_duration(text).map(|duration| duration.as_millis() as u64)
}

pub fn parse_whole<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| {
        format!(
            "{} is not a whole number in range (for example 2)",
            quoted(text)
        )
    })
}

/// A job that asks for this `gpu`, which may be none, or more than any box has.
pub fn parse_devices(text: &str) -> Result<Job, BadValue> {
    let gpu = match text.parse() {
        Ok(count) => return Ok(whole_devices(count)),
        Err(_) if parse_amount(Resource::Gpu, text) == Ok(0) => Amount::ZERO,
        Err(_) => parse_gpu(text)?,
    };
    Ok(Job {
        gpu: Some(gpu),
        ..Job::default()
    })
}

/// A job that asks for `count` devices. A cluster's largest would not fit an [`Amount`].
pub fn whole_devices(count: u32) -> Job {
    let fits = count as usize <= limits::DEVICES;
    Job {
        gpu: Some(Amount(Amount::ONE.0 * if fits { count } else { 1 })),
        count: (!fits).then_some(count),
        ..Job::default()
    }
}
