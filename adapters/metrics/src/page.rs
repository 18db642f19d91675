//! A status as metrics. A figure that is unknown has no series, so that it cannot pass for zero.

use std::sync::atomic::AtomicU64;

use aliquot_client::{
    Amounts, ArbiterStatus, DeviceState, DeviceStatus, LeaseState, PowerStatus, QueueStatus,
    SensorState, SensorStatus, ShedStatus, Status,
};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use serde_json::Value;

use crate::history::History;

type Labels = Vec<(&'static str, String)>;
/// A metric's name, its help text, and how it is read from a `T`.
type Column<T, Value> = (&'static str, &'static str, fn(&T) -> Value);

#[rustfmt::skip]
const FIGURES: [Column<QueueStatus, Amounts>; 6] = [
    ("guarantee", "that the queue is guaranteed", |queue| queue.guarantee),
    ("limit", "that the queue may hold at most", |queue| queue.limit),
    ("fair_share", "in the queue's fair share", |queue| queue.fair_share),
    ("allocated", "that the queue's leases hold", |queue| queue.allocated),
    ("reserved", "set aside for the queue's waiting leases", |queue| queue.reserved),
    ("pending", "that the queue's waiting leases ask for", |queue| queue.pending),
];

#[rustfmt::skip]
const RESOURCES: [Column<Amounts, f64>; 4] = [
    ("gpus", "GPUs", |amounts| amounts.gpu.as_f64()),
    ("gpu_memory_bytes", "GPU memory", |amounts| bytes(amounts.gpu_mem_mib)),
    ("cpus", "Cores", |amounts| amounts.cpu_milli as f64 / 1000.0),
    ("memory_bytes", "Host memory", |amounts| bytes(amounts.mem_mib)),
];

#[rustfmt::skip]
const DEVICES: [Column<DeviceStatus, Option<f64>>; 8] = [
    ("free_gpus", "The share that no lease holds", |d| Some(d.gpu_free.as_f64())),
    ("memory_bytes", "The memory that is shared out", |d| Some(bytes(d.gpu_mem_mib))),
    ("free_memory_bytes", "The memory that can be granted", |d| Some(bytes(d.gpu_mem_free_mib))),
    ("foreign_memory_bytes", "Memory held outside leases", |d| Some(bytes(d.foreign_mem_mib))),
    ("used_memory_bytes", "Memory in use, by the driver", |d| d.gpu_mem_used_mib.map(bytes)),
    ("busy_ratio", "How busy it is, from 0 to 1", |d| Some(f64::from(d.utilisation_percent?) / 100.0)),
    ("temperature_celsius", "Its own temperature", |d| d.temperature_mc.map(units)),
    ("power_watts", "Its own power draw", |d| d.power_mw.map(units)),
];

#[rustfmt::skip]
const SENSORS: [Column<SensorStatus, Option<f64>>; 2] = [
    ("temperature_celsius", "The reading of a thermometer", |s| s.temperature_mc.map(units)),
    ("power_watts", "The reading of a power monitor", |s| s.power_mw.map(units)),
];

#[rustfmt::skip]
const SHEDDING: [Column<ShedStatus, Option<f64>>; 1] = [
    ("holding_back", "1 while it lets no work start that it could shed", |s| Some(s.held_back_ms.is_some().into())),
];

#[rustfmt::skip]
const POWER: [Column<PowerStatus, u32>; 3] = [
    ("power_budget_watts", "The power budget in force", |p| p.budget_mw),
    ("power_claimed_watts", "What leases count for against it", |p| p.claimed_mw),
    ("power_unclaimed_watts", "What sensors measure beyond that", |p| p.unclaimed_mw),
];

#[rustfmt::skip]
const ARBITER_GAUGES: [Column<ArbiterStatus, u64>; 6] = [
    ("arbiter_up", "1 while the link is up and both ends agree", |a| a.connected.into()),
    ("arbiter_fallback", "1 while the built-in arbiter stands in for the board", |a| (a.connected && a.problem.is_some()).into()),
    ("arbiter_braking", "1 while the brake is on", |a| a.braking.into()),
    ("flash_size_bytes", "The size of the journal", |a| a.flash.size_bytes),
    ("flash_used_bytes", "What a boot has to replay", |a| a.flash.used_bytes),
    ("flash_worst_sector_erases", "Erases of the most worn sector", |a| a.flash.max_sector_erases),
];

#[rustfmt::skip]
const ARBITER_COUNTERS: [Column<ArbiterStatus, u64>; 6] = [
    ("link_sent_frames", "Frames sent to the arbiter", |a| a.link.frames_sent),
    ("link_received_frames", "Good frames from the arbiter", |a| a.link.frames_received),
    ("link_bad_frames", "Frames that arrived damaged", |a| a.link.bad_frames),
    ("link_retransmissions", "Requests that were sent again", |a| a.link.retransmissions),
    ("link_reconnects", "Times that the link came back", |a| a.link.reconnects),
    ("flash_erases", "Sector erases since the journal was formatted", |a| a.flash.erases),
];

const DEVICE_STATES: [(DeviceState, &str); 6] = [
    (DeviceState::Ready, "ready"),
    (DeviceState::Draining, "draining"),
    (DeviceState::Drained, "drained"),
    (DeviceState::Paused, "paused"),
    (DeviceState::Braking, "braking"),
    (DeviceState::Lost, "lost"),
];

const SENSOR_STATES: [(SensorState, &str); 4] = [
    (SensorState::Ok, "ok"),
    (SensorState::Paused, "paused"),
    (SensorState::Braking, "braking"),
    (SensorState::Silent, "silent"),
];

/// These read a lease's JSON, which has fields that its type lacks.
#[rustfmt::skip]
const LEASES: [Column<Value, Option<f64>>; 4] = [
    ("busy_ratio", "Its GPU time, where 1 is its share", |l| Some(l["gpu_busy_percent"].as_f64()? / 100.0)),
    ("idle_seconds", "For how long it has done no GPU work", |l| Some(l["idle_ms"].as_f64()? / 1000.0)),
    ("used_memory_bytes", "The most that it holds on a device", |l| l["gpu_mem_used_mib"].as_u64().map(bytes)),
    ("memory_bytes", "What it has on each device", |l| l["gpu_mem_used_mib"].as_u64().and(l["gpu_mem_mib"].as_u64()).map(bytes)),
];

/// The page, in Prometheus's text format. `reply` is `status` as the daemon sent it, with its newer fields.
pub(crate) fn render(status: &Status, reply: &Value, history: &History) -> String {
    let mut page = Page(Registry::with_prefix("aliquot"));
    page.queues(status);
    history.register(status, &mut page.0);
    page.things("device", &status.devices, |device| &device.id, &DEVICES);
    let states = status.devices.iter().map(|it| (&it.id, it.state));
    page.states("device", states, &DEVICE_STATES);
    page.things("sensor", &status.sensors, |sensor| &sensor.name, &SENSORS);
    let states = status.sensors.iter().map(|it| (&it.name, it.state));
    page.states("sensor", states, &SENSOR_STATES);
    if let Ok(sheds) = serde_json::from_value::<Vec<ShedStatus>>(reply["shedding"].clone()) {
        page.things("sensor", &sheds, |it| &it.sensor, &SHEDDING);
    }
    page.leases(reply["leases"].as_array().map_or(&[], Vec::as_slice));
    page.arbiter(&status.arbiter);
    if let Ok(power) = serde_json::from_value(reply["power"].clone()) {
        for (name, help, read) in POWER {
            (page.0).register(name, help, ConstGauge::new(units(read(&power))));
        }
    }

    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &page.0);
    text
}

struct Page(Registry);

impl Page {
    fn queues(&mut self, status: &Status) {
        let mut each = |name: String, help: &str, read: &dyn Fn(&QueueStatus) -> f64| {
            let row = |queue: &QueueStatus| (vec![("queue", queue.name.clone())], read(queue));
            self.gauge(name, help, status.queues.iter().map(row));
        };
        for (figure, meaning, amounts) in FIGURES {
            for (unit, resource, amount) in RESOURCES {
                let name = format!("queue_{figure}_{unit}");
                let help = format!("{resource} {meaning}");
                each(name, &help, &|queue| amount(&amounts(queue)));
            }
        }
        let help = "Leases that are granted";
        each("queue_running_leases".into(), help, &|it| it.running.into());
        let help = "Leases that are waiting";
        each("queue_waiting_leases".into(), help, &|it| it.waiting.into());
        let help = "How long the oldest waiting lease has waited, or 0";
        let longest = |queue: &QueueStatus| longest_wait_s(status, &queue.name);
        each("queue_longest_wait_seconds".into(), help, &longest);
    }

    fn leases(&mut self, leases: &[Value]) {
        for (name, help, read) in LEASES {
            let row = |lease: &Value| {
                let label = |name| (name, lease[name].as_str().unwrap_or_default().to_owned());
                Some((["lease", "user", "queue"].map(label).into(), read(lease)?))
            };
            self.gauge(format!("lease_{name}"), help, leases.iter().filter_map(row));
        }
    }

    fn things<T>(
        &mut self,
        label: &'static str,
        things: &[T],
        name_of: fn(&T) -> &String,
        columns: &[Column<T, Option<f64>>],
    ) {
        for (name, help, read) in columns {
            let row = |thing| Some((vec![(label, name_of(thing).clone())], read(thing)?));
            let rows = things.iter().filter_map(row);
            self.gauge(format!("{label}_{name}"), help, rows);
        }
    }

    fn states<'a, S: PartialEq + Copy>(
        &mut self,
        label: &'static str,
        things: impl Iterator<Item = (&'a String, S)>,
        states: &[(S, &str)],
    ) {
        let rows = things.flat_map(|(name, now)| {
            states.iter().map(move |&(state, word)| {
                let labels = vec![(label, name.clone()), ("state", word.to_owned())];
                (labels, f64::from(state == now))
            })
        });
        let help = format!("1 for the state that the {label} is in, and 0 for the others");
        self.gauge(format!("{label}_state"), &help, rows);
    }

    fn arbiter(&mut self, arbiter: &ArbiterStatus) {
        for (name, help, read) in ARBITER_GAUGES {
            self.0.register(name, help, ConstGauge::new(read(arbiter)));
        }
        for (name, help, read) in ARBITER_COUNTERS {
            let counter = ConstCounter::new(read(arbiter));
            self.0.register(name, help, counter);
        }
    }

    fn gauge(&mut self, name: String, help: &str, rows: impl Iterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in rows {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }
}

fn longest_wait_s(status: &Status, queue: &str) -> f64 {
    let is_inside = |leaf: &str| {
        let rest = leaf.strip_prefix(queue);
        queue == "root" || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let waiting = (status.leases.iter())
        .filter(|lease| lease.state == LeaseState::Waiting && is_inside(&lease.queue));
    waiting.map(|lease| lease.age_ms).max().unwrap_or(0) as f64 / 1000.0
}

fn bytes(mib: u64) -> f64 {
    mib as f64 * 1_048_576.0
}

fn units(thousandths: impl Into<f64>) -> f64 {
    thousandths.into() / 1000.0
}

#[cfg(test)]
mod tests {
    use aliquot_client::Lease;

    use super::*;

    #[test]
    fn an_unknown_reading_has_no_series() {
        let status = Status {
            devices: vec![DeviceStatus {
                id: "a\"b".into(),
                temperature_mc: Some(61_500),
                ..DeviceStatus::default()
            }],
            ..Status::default()
        };
        let page = render(&status, &Value::Null, &History::default());
        let expected = "aliquot_device_temperature_celsius{device=\"a\\\"b\"} 61.5\n";
        assert!(page.contains(expected), "{page}");
        assert!(!page.contains("aliquot_device_power_watts{"), "{page}");
    }

    #[test]
    fn a_power_budget_is_shown_in_watts_if_there_is_one() {
        let mut power = PowerStatus::default();
        (power.budget_mw, power.claimed_mw) = (700_000, 62_500);
        let reply = |power: Option<_>| serde_json::json!({ "power": power });
        let page = |power| render(&Status::default(), &reply(power), &History::default());
        let (with, without) = (page(Some(&power)), page(None));
        assert!(with.contains("\naliquot_power_budget_watts 700"), "{with}");
        assert!(
            with.contains("\naliquot_power_claimed_watts 62.5\n"),
            "{with}"
        );
        assert!(!without.contains("\naliquot_power_"), "{without}");
    }

    #[test]
    fn a_sensor_with_a_shed_says_whether_it_holds_work_back() {
        let sensor = |name: &str, held_back_ms| {
            let mut status = ShedStatus::default();
            (status.sensor, status.held_back_ms) = (name.into(), held_back_ms);
            status
        };
        let shedding = vec![sensor("a", Some(0)), sensor("b", None)];
        let reply = serde_json::json!({ "shedding": shedding });
        let page = render(&Status::default(), &reply, &History::default());
        for line in ["{sensor=\"a\"} 1", "{sensor=\"b\"} 0"] {
            assert!(
                page.contains(&format!("\naliquot_sensor_holding_back{line}")),
                "{page}"
            );
        }
    }

    #[test]
    fn the_longest_wait_rolls_up_to_parents_and_not_to_namesakes() {
        let status = Status {
            leases: vec![Lease {
                queue: "research.batch".into(),
                age_ms: 2500,
                ..Lease::default()
            }],
            ..Status::default()
        };
        let queues = ["root", "research", "research.batch", "res"];
        let waits = queues.map(|queue| longest_wait_s(&status, queue));
        assert_eq!(waits, [2.5, 2.5, 2.5, 0.0]);
    }
}
