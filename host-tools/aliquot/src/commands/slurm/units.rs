//! Times, sizes, job ids and file patterns, as Slurm reads and writes them.

use aliquot_logic::backlog::{Array, JobId};
use jiff::{Timestamp, Zoned, tz::TimeZone};

use super::site;
use crate::commands::submit;

/// A time limit in whole minutes, rounded up. Zero is no limit.
pub fn minutes(text: &str) -> Result<u64, String> {
    if ["unlimited", "infinite", "-1"].contains(&text.to_lowercase().as_str()) {
        return Ok(0);
    }
    let (days, clock) = text
        .split_once('-')
        .map_or((None, text), |(days, clock)| (Some(days), clock));
    let parts: Vec<_> = days.into_iter().chain(clock.split(':')).collect();
    let units: &[u64] = match (days, parts.len()) {
        (Some(_), ..=4) => &[86_400, 3_600, 60, 1],
        (None, ..=2) => &[60, 1],
        (None, 3) => &[3_600, 60, 1],
        _ => &[],
    };
    let part = |(place, text): (usize, &&str)| {
        Some(u64::from(text.parse::<u32>().ok()?) * units.get(place)?)
    };
    let seconds: Option<u64> = parts.iter().enumerate().map(part).sum();
    let hint = "try minutes (90), hours:minutes:seconds (1:30:00) or days-hours (2-12)";
    Ok(seconds.ok_or(hint)?.div_ceil(60))
}

/// A size in MiB, which is also its unit if it has none. Every unit is a power of 1024.
pub fn mib(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(
        text.find(|it: char| !it.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let power = match unit.to_uppercase().as_str() {
        "K" | "KB" => Some(0),
        "" | "M" | "MB" => Some(1),
        "G" | "GB" => Some(2),
        "T" | "TB" => Some(3),
        _ => None,
    };
    let kib = power.and_then(|it| Some(u64::from(number.parse::<u32>().ok()?) << (10 * it)));
    Ok(kib
        .ok_or("try a whole number of MiB, or one with a unit, such as 16G")?
        .div_ceil(1024))
}

/// `2G`, or `1500M` if that is no whole number.
pub fn size(mib: u64) -> String {
    match mib {
        0 => "0".into(),
        _ if mib.is_multiple_of(1024) => format!("{}G", mib / 1024),
        _ => format!("{mib}M"),
    }
}

/// `00:05:00` or `1-00:00:00`.
pub fn clock(seconds: u64) -> String {
    let time = format!(
        "{:02}:{:02}:{:02}",
        seconds / 3_600 % 24,
        seconds / 60 % 60,
        seconds % 60
    );
    match seconds / 86_400 {
        0 => time,
        days => format!("{days}-{time}"),
    }
}

/// The same as `squeue` has it: `5:00` or `1:05:00`.
pub fn short_clock(seconds: u64) -> String {
    let time = clock(seconds);
    let time = time.strip_prefix("00:").unwrap_or(&time);
    time.strip_prefix('0').unwrap_or(time).into()
}

/// A local date and time, to the second.
pub fn date(unix_ms: u64) -> String {
    let at = Timestamp::from_millisecond(unix_ms.cast_signed()).unwrap_or_default();
    at.to_zoned(TimeZone::system())
        .strftime("%Y-%m-%dT%H:%M:%S")
        .to_string()
}

pub fn now_ms() -> u64 {
    Timestamp::now().as_millisecond().cast_unsigned()
}

/// A time to come, as `--begin` takes it.
pub fn begin(text: &str) -> Result<u64, String> {
    let tomorrow = Zoned::now()
        .date()
        .tomorrow()
        .unwrap_or_default()
        .to_string();
    let found = submit::begin(match text.to_lowercase().as_str() {
        "midnight" | "tomorrow" => &tomorrow,
        "noon" => "12:00",
        "teatime" => "16:00",
        _ if text.parse::<u64>().is_ok() => "",
        _ => text,
    });
    found.map_err(|_| "try 22:00, 2030-01-31T08:00, tomorrow or now+2hours".into())
}

/// A time that has been, as `sacct` takes it.
pub fn past(text: &str) -> Result<u64, String> {
    let found = crate::moment::parse_ms(&match text.strip_prefix("now-") {
        Some(ago) if ago.parse::<u64>().is_ok() => format!("{ago}s"),
        Some(ago) => ago.into(),
        None if text == "midnight" => "today".into(),
        None if text.contains(':') && !text.contains('-') => {
            format!("{}T{text}", Zoned::now().date())
        }
        None => text.into(),
    });
    found.map_err(|_| "try 2030-01-31, 2030-01-31T08:00, 08:00 or now-2days".into())
}

/// Reads `17`, `17_3`, `17_[1-3,8]`, a task's own number, or a list of these.
pub fn ids(text: &str) -> Result<Vec<JobId>, String> {
    let bad = || format!("Invalid job id {text}; try 17, 17_3 or 17_[1-5]");
    if let Some((job, tasks)) = text.strip_suffix(']').and_then(|it| it.split_once("_[")) {
        let (job, tasks) = (job.parse().map_err(|_| bad())?, Array::parse(Some(tasks))?);
        return Ok(tasks
            .tasks_from(0)
            .map(|it| JobId {
                job,
                task: Some(it),
            })
            .collect());
    }
    let one = |id: &str| match id.parse() {
        Ok(serial) => JobId::from_serial(serial),
        Err(_) => format!("j{}", id.trim_start_matches('j').trim_end_matches("_*"))
            .parse()
            .ok(),
    };
    text.split(',').map(|id| one(id).ok_or_else(bad)).collect()
}

/// `17` or `17_3`.
pub fn id(id: JobId) -> String {
    id.to_string().split_off(1)
}

/// What the marks in a file's name stand for, other than the job's numbers, its user and the host.
pub struct Marks<'a> {
    pub name: &'a str,
    pub is_array: bool,
    /// A step and one of its tasks, unless the file is the script's.
    pub task: Option<(u32, u32)>,
}

impl Marks<'_> {
    /// Turns one of Slurm's patterns into one of Aliquot's.
    pub fn translate(&self, pattern: &str) -> String {
        let literal = |text: &str| text.replace('%', "%%");
        if pattern.contains('\\') {
            return literal(&pattern.replace('\\', ""));
        }
        let (mut ours, mut rest) = (String::new(), pattern);
        while let Some((text, after)) = rest.split_once('%') {
            let from_mark = after.trim_start_matches(|it: char| it.is_ascii_digit());
            let digits = &after[..after.len() - from_mark.len()];
            let width = digits.parse().unwrap_or(0_usize).min(10);
            let mut tail = from_mark.chars();
            ours += text;
            ours += &match (tail.next(), self.task) {
                (Some('a'), _) if !self.is_array => (u32::MAX - 1).to_string(),
                (Some(mark @ ('A' | 'a')), _) => format!("%{width}{mark}"),
                (Some('J'), Some((step, _))) => format!("%{width}J.{step}"),
                (Some('j' | 'J'), _) => format!("%{width}J"),
                (Some('s'), None) => "batch".into(),
                (Some('s'), Some((number, _))) | (Some('t'), Some((_, number))) => {
                    format!("{number:0width$}")
                }
                (Some('n' | 't'), _) => format!("{:0width$}", 0),
                (Some('N'), _) => literal(&site::host()),
                (Some('u'), _) => literal(&site::user()),
                (Some('x'), _) => literal(self.name),
                (Some('%'), _) => "%%".into(),
                (mark, _) => format!("%%{digits}{}", String::from_iter(mark)),
            };
            rest = tail.as_str();
        }
        ours + rest
    }
}
