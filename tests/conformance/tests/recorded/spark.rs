//! Spark's fractions, on a ledger with `placement = "first"`.

use std::collections::HashMap;

use aliquot_config::{Settings, compile, parse_gpu};
use aliquot_core::{
    Amount, Cause, Change, DeviceId, Instant, LeaseId, Ledger, Request, Span, Step, UserId,
};
use serde::Deserialize;
use serde_json::Value;

/// Spark's units in one device.
const SPARK_ONE: f64 = 1e16;

/// Devices that grant at once or refuse, as Spark's do.
struct Executor(Box<Ledger>);

impl Executor {
    fn with_ids(ids: &[String]) -> Self {
        let devices: String = ids
            .iter()
            .map(|id| format!("[[device]]\nid = '{id}'\ngpu-mem = '24GiB'\n"))
            .collect();
        let settings = Settings::parse(&format!("placement = 'first'\n{devices}")).unwrap();
        let mut executor = Self(Box::new(Ledger::new()));
        executor
            .0
            .set_config(&compile(&settings, &[], None, &[]).unwrap().config)
            .unwrap();
        executor.settle();
        executor
    }

    fn new(devices: usize) -> Self {
        Self::with_ids(
            &(0..devices)
                .map(|index| index.to_string())
                .collect::<Vec<_>>(),
        )
    }

    fn acquire(&mut self, amount: &str) -> Option<(LeaseId, Vec<usize>)> {
        let request = Request::new(
            UserId(0),
            self.0.config().queues[0].id,
            parse_gpu(amount).ok()?,
        );
        let id = self.0.next_lease_id();
        self.commit(
            &self
                .0
                .submit(
                    &Request {
                        wait: Span::ZERO,
                        ..request
                    },
                    Instant(0),
                )
                .ok()?,
        );
        Some((
            id,
            self.0
                .lease(id)?
                .devices
                .iter()
                .map(DeviceId::index)
                .collect(),
        ))
    }

    fn commit(&mut self, change: &Change) {
        self.0.apply(change).unwrap();
        self.settle();
        self.0.check().unwrap();
    }

    fn settle(&mut self) {
        loop {
            match self.0.step(Instant(0)) {
                Step::Idle => return,
                Step::Busy => {}
                Step::Change(change) => self.0.apply(&change).unwrap(),
            }
        }
    }

    fn free(&self, index: usize) -> f64 {
        f64::from(
            self.0
                .device_figures(DeviceId::new(index).unwrap())
                .unwrap()
                .gpu_free
                .0,
        ) / f64::from(Amount::ONE.0)
    }
}

fn cases<T: serde::de::DeserializeOwned>(kind: &str, count: usize) -> Vec<T> {
    let all = crate::cases::<Value>("fractions.jsonl")
        .into_iter()
        .filter(|case| case["kind"] == kind);
    let cases: Vec<T> = all
        .map(|case| serde_json::from_value(case).unwrap())
        .collect();
    assert_eq!(cases.len(), count);
    cases
}

fn fits(amount: &str) -> u32 {
    Amount::ONE.0 / parse_gpu(amount).unwrap().0
}

#[test]
fn every_trace_is_matched_step_for_step() {
    #[derive(Deserialize)]
    struct Trace {
        seed: u64,
        addresses: usize,
        ops: Vec<Op>,
        free: Vec<u64>,
    }
    #[derive(Debug, Deserialize)]
    struct Op {
        acquire: Option<u32>,
        amount: Option<String>,
        got: Option<Vec<usize>>,
        release: Option<u32>,
    }
    for trace in cases::<Trace>("trace", 160) {
        let (mut executor, mut leases) = (Executor::new(trace.addresses), HashMap::new());
        for op in &trace.ops {
            if let Some(task) = op.release {
                executor.commit(&executor.0.release(leases[&task], Cause::Released).unwrap());
                continue;
            }
            let (lease, devices) = executor.acquire(op.amount.as_ref().unwrap()).unzip();
            assert_eq!(devices, op.got, "seed {}, {op:?}", trace.seed);
            leases.extend(op.acquire.zip(lease));
        }
        for (index, &free) in trace.free.iter().enumerate() {
            assert!(
                (executor.free(index) - free as f64 / SPARK_ONE).abs() < 1e-6,
                "seed {}",
                trace.seed
            );
        }
    }
}

#[test]
fn n_slices_of_one_nth_fill_a_device_up_to_6000() {
    for n in 1..=6000 {
        assert_eq!(
            (
                fits(&format!("1/{n}")),
                fits(&(1.0 / f64::from(n)).to_string())
            ),
            (n, n)
        );
    }
}

#[test]
fn sparks_printed_doubles_fit_n_times_even_where_spark_falls_short() {
    let mut short = Vec::new();
    for case in cases::<Value>("unit", 1000) {
        assert_eq!(case["n"], fits(case["decimal"].as_str().unwrap()));
        short.extend((case["fits"] != case["n"]).then(|| case["n"].as_u64().unwrap()));
    }
    assert_eq!(short, [353]);
    let mut executor = Executor::new(1);
    assert_eq!(
        std::iter::from_fn(|| executor.acquire("1/353")).count(),
        353
    );
}

#[test]
fn decimals_fit_as_often_as_in_spark() {
    for case in cases::<Value>("decimal", 137) {
        let (amount, theirs) = (
            case["amount"].as_str().unwrap(),
            case["fits"].as_u64().unwrap(),
        );
        let ours = parse_gpu(amount).ok().map(|_| fits(amount));
        // A decimal that is above 1/n by less than one of our units rounds down to it.
        let above = |n: u32| {
            (amount.parse::<f64>().unwrap() - 1.0 / f64::from(n)) * f64::from(Amount::ONE.0)
        };
        match ours {
            Some(n) if u64::from(n) == theirs + 1 => {
                assert!((0.0..1.0).contains(&above(n)), "{amount}")
            }
            Some(n) => assert_eq!(u64::from(n), theirs, "{amount}"),
            None => assert!(theirs > 6000, "{amount}"),
        }
    }
}

#[test]
fn sums_of_one_fit_even_where_spark_refuses_them() {
    let fills_a_device = |amounts: &[String]| {
        let mut executor = Executor::new(1);
        amounts
            .iter()
            .all(|amount| executor.acquire(amount).is_some())
            && executor.acquire("1/6000").is_none()
    };
    let mut refused = Vec::new();
    for case in cases::<Value>("sum", 25) {
        let amounts: Vec<String> = serde_json::from_value(case["amounts"].clone()).unwrap();
        assert!(fills_a_device(&amounts), "{amounts:?}");
        refused.extend(
            case["granted"]
                .as_array()
                .unwrap()
                .contains(&false.into())
                .then(|| amounts.join(" + ")),
        );
    }
    assert_eq!(refused, ["0.44 + 0.56", "0.19 + 0.81"]);
    for case in cases::<Value>("pairs", 2) {
        let whole = case["denominator"].as_u64().unwrap();
        for part in 1..=whole / 2 {
            assert!(
                fills_a_device(
                    &[part, whole - part].map(|it| (it as f64 / whole as f64).to_string())
                ),
                "{part}/{whole}"
            );
        }
    }
}

#[test]
fn the_amounts_that_spark_places_are_placed_unless_below_our_least() {
    for case in cases::<Value>("validity", 16) {
        let amount = case["amount"].as_str().unwrap();
        let theirs = case["assign"]
            .as_array()
            .filter(|units| units[0].as_f64().unwrap() >= SPARK_ONE / 6000.0);
        assert_eq!(
            Executor::new(4)
                .acquire(amount)
                .map(|(_, devices)| devices.len()),
            theirs.map(Vec::len),
            "{amount}"
        );
    }
}

/// Spark's "first" is by the text of an address, and ours by its place in the file.
#[test]
fn devices_listed_in_text_order_are_picked_as_in_spark() {
    for case in cases::<Value>("order", 2) {
        let mut ids: Vec<String> = serde_json::from_value(case["addresses"].clone()).unwrap();
        ids.sort();
        let mut executor = Executor::with_ids(&ids);
        let picked: Vec<&str> = std::iter::from_fn(|| executor.acquire("1"))
            .map(|(_, devices)| ids[devices[0]].as_str())
            .collect();
        assert_eq!(case["picked"], serde_json::json!(picked));
    }
}
