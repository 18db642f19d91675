//! A request with its amounts read, and its names not yet looked up.

use aliquot_client::{Acquire, Code, Error, Hold};
use aliquot_config::{BadValue, parse_cpu, parse_duration, parse_gpu, parse_size, span};
use aliquot_core::{self as core, Amount, DeviceSet, QueueId, Span, UserId, limits};

use super::lookup::Lookup;
use crate::{invalid, what_if};

/// How long a deadline lease lasts unless it is told.
const DEFAULT_TTL: Span = Span::from_secs(3600);

/// What is asked for, by a client or by a job of a trace. A field that is left out takes its default.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "each is the field of that name in `Acquire`")]
pub struct Wish<'a> {
    pub gpu: Option<Amount>,
    pub gpu_mem_mib: Option<u32>,
    pub count: Option<u32>,
    pub devices: Vec<&'a str>,
    pub partition: Option<&'a str>,
    pub cpu_milli: u32,
    pub mem_mib: u32,
    pub priority: i16,
    pub time: Option<Span>,
    pub service: bool,
    pub timeout: Option<Span>,
    pub hold: Option<core::Hold>,
}

impl<'a> Wish<'a> {
    /// Whether its `gpu` is zero.
    pub fn is_for_no_device(asked: &Acquire) -> bool {
        asked.gpu.as_deref().map(str::parse) == Some(Ok(Amount::ZERO))
    }

    /// Reads the amounts and times of a client's request.
    pub fn parse(asked: &'a Acquire) -> Result<Self, Error> {
        check_combination(asked)?;
        let (gpu, gpu_mem_mib) = (
            match Self::is_for_no_device(asked) {
                true => Some(Amount::ZERO),
                false => field(&asked.gpu, parse_gpu)?,
            },
            field(&asked.gpu_mem, parse_size)?,
        );
        if gpu_mem_mib == Some(0) {
            return Err(invalid(
                "a gpu-mem of 0 asks for nothing; try 8GiB, or leave it out",
            ));
        }
        let hold = match asked.hold {
            Hold::Connection | Hold::Manual => core::Hold::Connection,
            Hold::Processes => core::Hold::Processes,
            Hold::Deadline => {
                core::Hold::Deadline(parse_time("ttl", &asked.ttl)?.unwrap_or(DEFAULT_TTL))
            }
        };
        let timeout = field(&asked.timeout, parse_duration)?.map(span);
        Ok(Self {
            gpu,
            gpu_mem_mib,
            count: asked.count,
            devices: (asked.device.iter().chain(&asked.devices))
                .map(String::as_str)
                .collect(),
            partition: asked.partition.as_deref(),
            cpu_milli: field(&asked.cpu, parse_cpu)?.unwrap_or(0),
            mem_mib: field(&asked.mem, parse_size)?.unwrap_or(0),
            priority: parse_priority(asked.priority)?,
            time: parse_time("time", &asked.time)?,
            service: asked.service,
            timeout: asked.no_wait.then_some(Span::ZERO).or(timeout),
            hold: Some(hold),
        })
    }

    /// The request that the core gets when `user` makes this wish in `queue`.
    pub fn resolve(
        &self,
        names: Lookup<'_>,
        user: UserId,
        queue: QueueId,
    ) -> Result<core::Request, Error> {
        let named = self.devices.iter().map(|id| names.device_id(id));
        let named = named.collect::<Result<DeviceSet, Error>>()?;
        let usual = core::Request::new(user, queue, self.gpu.unwrap_or(Amount::ZERO));
        Ok(core::Request {
            partition: names.partition_id(self.partition)?,
            gpu_mem: self.gpu_mem_mib.unwrap_or(0),
            count: match self.gpu {
                Some(Amount::ZERO) => 0,
                _ => count(self.count.unwrap_or(1))?,
            },
            excluded: if named.is_empty() { named } else { !named },
            cpu: self.cpu_milli,
            mem: self.mem_mib,
            priority: self.priority,
            time: self.time.unwrap_or(usual.time),
            service: self.service,
            wait: self.timeout.unwrap_or(usual.wait),
            hold: self.hold.unwrap_or(usual.hold),
            ..usual
        })
    }
}

impl Lookup<'_> {
    /// The refusal that `request` would get now. It is tried on a copy, since the daemon's own is
    /// never stepped, and only a settled ledger can tell what could never be granted.
    pub fn refusal_of(
        self,
        request: &core::Request,
        stated_mw: u32,
        now_ms: u64,
    ) -> Option<core::Refusal> {
        let (mut trial, now) = (Box::new(self.ledger.clone()), core::Instant(now_ms));
        what_if::settle(&mut trial, now);
        trial.submit_with_power(request, stated_mw, now).err()
    }
}

fn check_combination(asked: &Acquire) -> Result<(), Error> {
    let names_devices = asked.gpu_mem.is_some()
        || asked.count.is_some()
        || asked.device.is_some()
        || !asked.devices.is_empty();
    let clash = match asked {
        _ if names_devices && Wish::is_for_no_device(asked) => {
            "a gpu of 0 asks for no device, so leave out gpu-mem, count and device"
        }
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

/// Holds a priority to its range.
pub fn parse_priority(given: i32) -> Result<i16, Error> {
    let (low, high) = (i16::MIN, i16::MAX);
    let message = || format!("priority {given} is not from {low} to {high}; try 10");
    given.try_into().map_err(|_| invalid(message()))
}

/// Reads the field `name`: a length of time that makes no sense as zero.
pub fn parse_time(name: &str, text: &Option<String>) -> Result<Option<Span>, Error> {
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
