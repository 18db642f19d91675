//! From the words of a request to the core's numbers.

use aliquot_client::{Acquire, Code, Error, Hold};
use aliquot_config::{BadValue, parse_cpu, parse_duration, parse_gpu, parse_size, span};
use aliquot_core::{self as core, Amount, DeviceSet, QueueId, Span, UserId, limits};

use crate::daemon::Daemon;
use crate::{gpus, invalid};

/// How long a deadline lease lasts unless it is told.
const DEFAULT_TTL: Span = Span::from_secs(3600);

/// Reads the amounts and times of a request. Its user, queue and devices are still to be filled in.
pub(super) fn parse(asked: &Acquire) -> Result<core::Request, Error> {
    check_combination(asked)?;
    let gpu = field(&asked.gpu, parse_gpu)?.unwrap_or(Amount::ZERO);
    let gpu_mem = field(&asked.gpu_mem, parse_size)?;
    if gpu_mem == Some(0) {
        return Err(invalid(
            "a gpu-mem of 0 asks for nothing; try 8GiB, or leave it out",
        ));
    }
    let hold = match asked.hold {
        Hold::Connection | Hold::Manual => core::Hold::Connection,
        Hold::Processes => core::Hold::Processes,
        Hold::Deadline => core::Hold::Deadline(time("ttl", &asked.ttl)?.unwrap_or(DEFAULT_TTL)),
    };
    let timeout = field(&asked.timeout, parse_duration)?.map(span);
    Ok(core::Request {
        gpu_mem: gpu_mem.unwrap_or(0),
        count: count(asked.count.unwrap_or(1))?,
        cpu: field(&asked.cpu, parse_cpu)?.unwrap_or(0),
        mem: field(&asked.mem, parse_size)?.unwrap_or(0),
        priority: asked.priority.try_into().map_err(|_| {
            let (given, low, high) = (asked.priority, i16::MIN, i16::MAX);
            invalid(format!(
                "priority {given} is not from {low} to {high}; try 10"
            ))
        })?,
        time: time("time", &asked.time)?.unwrap_or(Span::FOREVER),
        service: asked.service,
        wait: if asked.no_wait {
            Span::ZERO
        } else {
            timeout.unwrap_or(Span::FOREVER)
        },
        hold,
        ..core::Request::new(UserId(0), QueueId::ROOT, gpu)
    })
}

fn check_combination(asked: &Acquire) -> Result<(), Error> {
    let clash = match asked {
        _ if asked.no_wait && asked.timeout.is_some() => "give no_wait or timeout, not both",
        _ if asked.ttl.is_some() && asked.hold != Hold::Deadline => "ttl needs hold = deadline",
        _ if asked.pid.is_some() && asked.hold != Hold::Processes => "pid needs hold = processes",
        _ => return Ok(()),
    };
    Err(invalid(clash))
}

fn field<T>(
    text: &Option<String>,
    parse: fn(&str) -> Result<T, BadValue>,
) -> Result<Option<T>, Error> {
    text.as_deref().map(parse).transpose().map_err(invalid)
}

/// A length of time that makes no sense as zero.
pub(super) fn time(name: &str, text: &Option<String>) -> Result<Option<Span>, Error> {
    match field(text, parse_duration)?.map(span) {
        Some(Span::ZERO) => Err(invalid(format!("a {name} of 0 would end at once; try 30m"))),
        time => Ok(time),
    }
}

fn count(count: u32) -> Result<u8, Error> {
    match u8::try_from(count) {
        Ok(0) => Err(invalid("a count of 0 asks for nothing; try 1")),
        Ok(count) => Ok(count),
        Err(_) => {
            let most = limits::DEVICES;
            let message = format!("it needs {count} devices, and a box has at most {most}");
            Err(Error::new(Code::Never, message))
        }
    }
}

impl Daemon {
    /// The devices that a request by the Unix user `uid` will not take.
    pub(super) fn excluded(
        &self,
        asked: &Acquire,
        request: &core::Request,
        uid: u32,
    ) -> Result<DeviceSet, Error> {
        let named = asked
            .device
            .iter()
            .chain(&asked.devices)
            .map(|id| self.device_id(id));
        let named = named.collect::<Result<DeviceSet, Error>>()?;
        let mut allowed = if named.is_empty() {
            !DeviceSet::EMPTY
        } else {
            named
        };
        if asked.strict {
            allowed = gpus::strict_among(self, allowed, request, uid)?;
        }
        Ok(!allowed)
    }
}
