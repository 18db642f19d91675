//! From the text of a file to [`Settings`].

mod devices;
mod document;
mod fittings;
mod queues;
mod sensors;

use std::path::Path;
use std::time::Duration;

use document::{Result, Table, Value};

use crate::settings::{Access, Host, MAX_FILE_MIB, Settings};
use crate::{BadValue, ConfigError, parse_cpu, parse_duration, parse_size, text};

const TOP_KEYS: &[&str] = &[
    "placement",
    "policy",
    "reservations",
    "half-life",
    "default-queue",
    "admins",
    "admin-groups",
    "grace",
    "mps",
    "caps",
    "fence",
    "fallback",
    "device-names",
    "reserve",
    "history-age",
    "history-size",
];
const TABLES: &[&str] = &[
    "host",
    "power",
    "partition",
    "device",
    "queue",
    "sensor",
    "fan",
    "watchdog",
];

impl Settings {
    /// Reads a file in any [encoding](text::decode), and gives its settings and its text.
    pub fn load(path: &Path) -> Result<(Self, String)> {
        let read = text::read(path, MAX_FILE_MIB).map_err(|error| ConfigError::new(None, error));
        read.and_then(|text| Ok((Self::parse(&text)?, text)))
            .map_err(|error| error.in_file(path.display()))
    }

    /// Parses TOML, and checks all that can be checked without knowing the box.
    pub fn parse(source: &str) -> Result<Self> {
        let read = |document| settings(Value::top(source, &document));
        document::parse(source)
            .and_then(read)
            .map_err(|error| error.quoting(source))
    }
}

fn settings(top: Value<'_>) -> Result<Settings> {
    let file = top.table("the file", &[TOP_KEYS, TABLES].concat())?;
    let default = Settings::default();
    let (partitions, devices) = devices::read(&file)?;
    let mut settings = Settings {
        placement: file.keyword("placement")?.unwrap_or(default.placement),
        policy: file.keyword("policy")?.unwrap_or(default.policy),
        reservations: file
            .keyword("reservations")?
            .unwrap_or(default.reservations),
        half_life: file
            .parse("half-life", half_life)?
            .unwrap_or(default.half_life),
        default_queue: None,
        admins: access(&file, "admins", "admin-groups")?.unwrap_or(default.admins),
        grace: file
            .parse("grace", parse_duration)?
            .unwrap_or(default.grace),
        mps: file.keyword("mps")?.unwrap_or(default.mps),
        caps: file.keyword("caps")?.unwrap_or(default.caps),
        fence: file.keyword("fence")?.unwrap_or(default.fence),
        fallback: file.keyword("fallback")?.unwrap_or_default(),
        device_names: file.keyword("device-names")?.unwrap_or_default(),
        reserve_mib: file.parse("reserve", parse_size)?,
        history_age: file
            .parse("history-age", history_age)?
            .unwrap_or(default.history_age),
        history_size_mib: file
            .parse("history-size", history_size)?
            .unwrap_or(default.history_size_mib),
        host: file.read("host", host)?.unwrap_or(default.host),
        power_budget_mw: file.read("power", power_budget)?,
        queues: queues::read(&file, &partitions)?.unwrap_or(default.queues),
        sensors: sensors::read(&file, &devices)?,
        fans: fittings::fans(&file, &devices)?,
        watchdog: file.read("watchdog", fittings::watchdog)?,
        partitions,
        devices,
    };
    settings.default_queue = file.read("default-queue", |value| {
        queues::default_queue(value, &settings)
    })?;
    queues::check_idle(&settings)?;
    if let Some(watchdog) = file.get("watchdog")
        && settings.fallback == crate::Fallback::Builtin
    {
        return Err(watchdog.error(
            "[watchdog] cannot go with fallback = \"builtin\": a board that had only lost its link \
             would reset the host that goes on without it; remove one of them",
        ));
    }
    Ok(settings)
}

fn half_life(text: &str) -> std::result::Result<Duration, BadValue> {
    let (least, most) = (Duration::from_secs(1), Duration::from_hours(365 * 24));
    match parse_duration(text)? {
        time if time.is_zero() || (least..=most).contains(&time) => Ok(time),
        _ => Err(BadValue::new(
            "half-life",
            text,
            "it must be 0s, or from 1s to 365d",
            "7d",
        )),
    }
}

fn history_age(text: &str) -> std::result::Result<Duration, BadValue> {
    let bad = |why| BadValue::new("history-age", text, why, "400d");
    match parse_duration(text)? {
        Duration::ZERO => Err(bad("it must be more than zero")),
        age => Ok(age),
    }
}

fn history_size(text: &str) -> std::result::Result<u32, BadValue> {
    let bad = |why| BadValue::new("history-size", text, why, "256MiB");
    match parse_size(text)? {
        0 => Err(bad("the smallest is 1MiB")),
        mib => Ok(mib),
    }
}

fn host(value: Value<'_>) -> Result<Host> {
    let table = value.table("[host]", &["cpu", "mem"])?;
    Ok(Host {
        cpu_milli: table.parse("cpu", parse_cpu)?,
        mem_mib: table.parse("mem", parse_size)?,
    })
}

fn power_budget(value: Value<'_>) -> Result<u32> {
    let table = value.table("[power]", &["budget"])?;
    (table.require("budget", "\"600W\"")?).parse(|text| crate::parse_draw(text, 1_000_000_000))
}

fn access(table: &Table<'_>, users_key: &str, groups_key: &str) -> Result<Option<Access>> {
    let read = |key| table.list(key, |value| value.name(account));
    Ok(match (read(users_key)?, read(groups_key)?) {
        (None, None) => None,
        (users, groups) => Some(Access {
            users: users.unwrap_or_default(),
            groups: groups.unwrap_or_default(),
        }),
    })
}

/// Directory services allow nearly any name, so only what must be a slip is refused.
fn account(text: &str) -> std::result::Result<&str, BadValue> {
    let bad = |why| BadValue::new("user or group", text, why, r#"["ann", "bob"]"#);
    match text.trim() {
        name if name.contains(',') => Err(bad("each name needs its own quotes")),
        name if name.is_empty() || name.len() > crate::name::MAX_BYTES => {
            Err(bad("a name has 1 to 128 bytes"))
        }
        name if name.contains(char::is_control) => Err(bad("it holds a control character")),
        name => Ok(name),
    }
}
