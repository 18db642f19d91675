//! The arrivals and departures of a production cluster's GPU tasks.

use std::path::Path;

use aliquot_core::{Amount, Request, UserId};
use aliquot_faults::{configuration, queue};

use crate::twins::Twins;

/// The trace peaks at 65.6 GPUs, so some tasks must wait.
const DEVICES: usize = 56;
const CLASSES: [&str; 4] = ["LS", "BE", "Burstable", "Guaranteed"];

struct Task {
    request: Request,
    arrives: u64,
    leaves: u64,
}

/// The GPU tasks that ran, each in the queue of its class.
fn read(path: &Path) -> Vec<Task> {
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
    let mut rows = text.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = rows.next().unwrap();
    let task = |row: Vec<&str>| {
        let field = |name| row[header.iter().position(|&it| it == name).unwrap()];
        let number = |name| field(name).parse::<u64>().ok();
        let class = CLASSES.iter().position(|&it| it == field("qos")).unwrap();
        let gpu = Amount(Amount::ONE.0 / 1_000 * number("gpu_milli")? as u32);
        let request = Request {
            count: number("num_gpu").filter(|&count| count > 0)? as u8,
            ..Request::new(UserId(1000), queue(1 + class), gpu)
        };
        Some(Task {
            request,
            arrives: number("scheduled_time")?,
            leaves: number("deletion_time")?,
        })
    };
    rows.filter_map(task).collect()
}

#[test]
fn qemu_decides_the_alibaba_trace_as_the_builtin_arbiter_does() {
    let Some(reference) = std::env::var_os("ALIQUOT_REFERENCE_DIR") else {
        assert!(
            std::env::var_os("CI").is_none(),
            "CI must set ALIQUOT_REFERENCE_DIR"
        );
        return eprintln!("skipped: ALIQUOT_REFERENCE_DIR is not set");
    };
    let tasks = read(&Path::new(&reference).join("alibaba/openb_pod_list_default.csv"));
    assert_eq!(tasks.len(), 6_203);
    let mut moments: Vec<_> = (tasks.iter().enumerate())
        .flat_map(|(index, task)| [(task.arrives, index), (task.leaves, index)])
        .collect();
    moments.sort_unstable();

    let mut twins = Twins::new(configuration(DEVICES, CLASSES.len()));
    let (mut leases, mut waited, mut granted_later) = (vec![None; tasks.len()], 0, 0);
    for (_, index) in moments {
        match leases[index] {
            Some(lease) => twins.release(lease),
            None => {
                let lease = twins.submit(tasks[index].request);
                waited += usize::from(lease.state.is_waiting());
                leases[index] = Some(lease.id);
            }
        }
        granted_later += twins.decisions.len().saturating_sub(1);
        let mut used = [0; DEVICES];
        for lease in twins.ledger().leases() {
            (lease.devices.iter()).for_each(|it| used[it.index()] += lease.request.gpu.0);
        }
        assert!(used.iter().all(|&gpu| gpu <= Amount::ONE.0), "{used:?}");
    }
    println!("{waited} tasks waited, and {granted_later} of them were granted before they left");
    assert!(waited > 0 && granted_later > 0);
    let survey = twins.survey();
    assert_eq!(survey.devices.len(), DEVICES);
    assert!(
        survey
            .devices
            .values()
            .all(|it| it.gpu_free == Amount::ONE && it.leases == 0)
    );
}
