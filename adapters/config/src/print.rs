//! From [`Settings`] to tidy TOML, which [`Settings::parse`] reads back as the same settings.

use std::fmt::Display;

use aliquot_core::Quota;
use aliquot_sensors::{Sensor, Source, Watchdog};

use crate::fittings::FanEntry;
use crate::sensor_kind::{quantity, sensor_kind};
use crate::settings::{DeviceEntry, QueueEntry, Reservations, SensorEntry, Settings};
use crate::units::Quantity;
use crate::{Bound, Keyword, format_duration, format_milli, format_power, format_size};

impl Settings {
    /// Prints the settings. Keys that have their default value are left out.
    pub fn to_toml(&self) -> String {
        let default = Self::default();
        let mut out = Toml::default();
        out.text(
            "placement",
            unless(self.placement, default.placement).map(Keyword::word),
        );
        out.text(
            "policy",
            unless(self.policy, default.policy).map(Keyword::word),
        );
        match self.reservations {
            Reservations::Weighed => {}
            Reservations::Off => out.value("reservations", Some(false)),
            Reservations::Strict => out.text("reservations", Some(self.reservations.word())),
        }
        out.text(
            "half-life",
            unless(self.half_life, default.half_life).map(format_duration),
        );
        out.text("default-queue", self.default_queue.as_ref());
        out.list("admins", unless(&self.admins.users, &default.admins.users));
        out.list(
            "admin-groups",
            unless(&self.admins.groups, &default.admins.groups),
        );
        out.text(
            "grace",
            unless(self.grace, default.grace).map(format_duration),
        );
        out.value("mps", unless(self.mps, default.mps));
        out.value("caps", unless(self.caps, default.caps));
        out.value("fence", unless(self.fence, default.fence));
        out.text(
            "fallback",
            unless(self.fallback, default.fallback).map(Keyword::word),
        );
        out.text(
            "device-names",
            unless(self.device_names, default.device_names).map(Keyword::word),
        );
        out.size("reserve", self.reserve_mib);
        out.text(
            "history-age",
            unless(self.history_age, default.history_age).map(format_duration),
        );
        out.size(
            "history-size",
            unless(self.history_size_mib, default.history_size_mib),
        );
        if self.host != default.host {
            out.header("[host]");
            out.value(
                "cpu",
                self.host.cpu_milli.map(|milli| format_milli(milli.into())),
            );
            out.size("mem", self.host.mem_mib);
        }
        if let Some(budget_mw) = self.power_budget_mw {
            out.header("[power]");
            out.text("budget", Some(format_power(budget_mw)));
        }
        for partition in &self.partitions {
            out.header("[[partition]]");
            out.text("name", Some(&partition.name));
            out.value("exclusive", unless(partition.exclusive, false));
        }
        self.devices.iter().for_each(|device| out.device(device));
        self.queues.iter().for_each(|queue| out.queue(queue));
        self.sensors.iter().for_each(|sensor| out.sensor(sensor));
        self.fans.iter().for_each(|fan| out.fan(fan));
        self.watchdog.iter().for_each(|rules| out.watchdog(rules));
        out.0
    }
}

fn unless<T: PartialEq>(value: T, default: T) -> Option<T> {
    (value != default).then_some(value)
}

/// A basic string, on one line whatever it holds.
fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn key(name: &str) -> String {
    let is_bare = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    if is_bare {
        name.to_owned()
    } else {
        quote(name)
    }
}

#[derive(Default)]
struct Toml(String);

impl Toml {
    fn header(&mut self, header: &str) {
        let gap = if self.0.is_empty() { "" } else { "\n" };
        self.0 += &format!("{gap}{header}\n");
    }

    fn value(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.0 += &format!("{key} = {value}\n");
        }
    }

    fn text(&mut self, key: &str, text: Option<impl AsRef<str>>) {
        self.value(key, text.map(|text| quote(text.as_ref())));
    }

    fn size(&mut self, key: &str, mib: Option<u32>) {
        self.text(key, mib.map(|mib| format_size(mib.into())));
    }

    fn list(&mut self, key: &str, items: Option<&Vec<String>>) {
        let quoted = items.map(|items| items.iter().map(|item| quote(item)).collect::<Vec<_>>());
        self.value(key, quoted.map(|items| format!("[{}]", items.join(", "))));
    }

    fn quota(&mut self, prefix: &str, quota: Quota, default: Quota) {
        let capacity = unless(quota.capacity, default.capacity);
        self.value(
            &format!("{prefix}capacity"),
            capacity.map(|shares| Bound::Capacity.format(&shares)),
        );
        let limit = unless(quota.limit, default.limit);
        self.value(
            &format!("{prefix}limit"),
            limit.map(|shares| Bound::Limit.format(&shares)),
        );
    }

    fn device(&mut self, device: &DeviceEntry) {
        self.header("[[device]]");
        self.text("id", Some(&device.id));
        self.size("gpu-mem", device.gpu_mem_mib);
        self.text("power", device.power_mw.map(format_power));
        self.text("partition", device.partition.as_ref());
        self.value("whole-only", unless(device.whole_only, false));
        for (variable, value) in &device.env {
            self.text(&format!("env.{}", key(variable)), Some(value));
        }
    }

    fn queue(&mut self, queue: &QueueEntry) {
        let rules = &queue.rules;
        self.header("[[queue]]");
        self.text("name", Some(&queue.name));
        self.quota("", queue.quota, Quota::DEFAULT);
        self.value("weight", queue.weight);
        self.text(
            "policy",
            unless(queue.policy, Default::default()).map(Keyword::word),
        );
        self.value("preemptible", rules.preemptible);
        self.value("critical", rules.critical);
        self.value(
            "user-limit",
            rules.user_limit.map(|shares| Bound::Limit.format(&shares)),
        );
        self.value("max-running", rules.max_running);
        self.text("max-time", rules.max_time.map(format_duration));
        self.text("idle-time", queue.idle_time.map(format_duration));
        self.text("overuse", rules.overuse.map(Keyword::word));
        self.value("require-caps", rules.require_caps);
        self.text("idle-limit", rules.idle_limit.map(format_duration));
        self.text("idle", rules.idle.map(Keyword::word));
        if let Some(access) = &rules.access {
            // An empty list of users, which admits nobody, is not the same as none.
            let needs_users = !access.users.is_empty() || access.groups.is_empty();
            self.list("users", needs_users.then_some(&access.users));
            self.list("groups", unless(&access.groups, &Vec::new()));
        }
        self.list("partitions", rules.partitions.as_ref());
        for (label, &quota) in &queue.partition_quotas {
            self.quota(&format!("partition.{}.", key(label)), quota, queue.quota);
        }
    }

    fn fan(&mut self, fan: &FanEntry) {
        let point = |(degrees, percent)| format!("\"{degrees}C\" = \"{percent}%\"");
        let points = Vec::from_iter(fan.curve.points().map(point)).join(", ");
        self.header("[[fan]]");
        self.value("curve", Some(format!("{{ {points} }}")));
        self.value("sensor", fan.sensor.map(|it| format!("{it:#04x}")));
        self.list("devices", fan.devices.as_ref());
    }

    fn watchdog(&mut self, rules: &Watchdog) {
        let time = |ms: u32| Some(format_duration(std::time::Duration::from_millis(ms.into())));
        self.header("[watchdog]");
        self.text("timeout", time(rules.timeout_ms));
        self.text("boot", time(rules.boot_ms));
        self.value("tries", Some(rules.tries));
        self.text("button", Some(rules.button.word()));
    }

    fn sensor(&mut self, entry: &SensorEntry) {
        let (sensor, source) = (entry.sensor, entry.sensor.source);
        let default = Sensor::new(source, 0);
        self.header("[[sensor]]");
        self.text("kind", Some(sensor_kind(source)));
        self.value(
            "address",
            source.address().map(|address| format!("{address:#04x}")),
        );
        match source {
            Source::Ina226 {
                shunt_micro_ohms, ..
            } => self.text("shunt", Some(Quantity::RESISTANCE.format(shunt_micro_ohms))),
            Source::PmbusDirect { m, b, r, .. } => {
                self.value("direct", Some(format!("{{ m = {m}, b = {b}, r = {r} }}")))
            }
            _ => {}
        }
        self.list("devices", entry.devices.as_ref());
        for (key, reading) in [
            ("pause", sensor.pause),
            ("shed", sensor.shed),
            ("brake", sensor.brake),
            ("margin", unless(sensor.margin, default.margin)),
        ] {
            self.text(
                key,
                reading.map(|it| quantity(source).format(it.to_millis().unsigned_abs())),
            );
        }
        let hold_down = unless(sensor.hold_down_ms, default.hold_down_ms);
        self.text(
            "hold-down",
            hold_down.map(|ms| format_duration(std::time::Duration::from_millis(ms.into()))),
        );
        self.text(
            "when-silent",
            unless(sensor.when_silent, default.when_silent).map(Keyword::word),
        );
    }
}
