//! The scenarios. `main.rs` runs each on both arbiters.

use aliquot_system_tests::api::{Acquire, DeviceState, LeaseState, QueueStatus, Status};
use aliquot_system_tests::{ONE_GPU, TWO_GPUS};

use super::rig_with;

const TEAMS: &str = r#"
[[queue]]
name = "vision"
capacity = "50%"
[[queue]]
name = "research"
capacity = "50%"
limit = "75%"
preemptible = true
"#;

const PER_USER: &str = r#"
[[queue]]
name = "users"
[[queue]]
name = "users.*"
limit = "50%"
"#;

fn queue<'a>(status: &'a Status, name: &str) -> Option<&'a QueueStatus> {
    status.queues.iter().find(|queue| queue.name == name)
}

#[test]
fn why_names_the_limit_and_the_line() {
    let rig = rig_with(&format!("{TWO_GPUS}{TEAMS}"));
    for request in ["--gpu 1", "--gpu 1/2", "--gpu 1/4", "--gpu 1/4"] {
        rig.acquire(&format!("--queue research {request}"));
    }
    let last = rig.acquire("--queue research --gpu 1/4").lease;
    rig.run(&format!("why {last}"))
        .prints("research is at its limit of 3/2; 2 requests are ahead");
    assert_eq!(
        rig.acquire("--queue vision --gpu 1/2").state,
        LeaseState::Granted
    );

    let status = rig.status();
    let research = queue(&status, "research").unwrap();
    let figures = [
        research.guarantee,
        research.limit,
        research.allocated,
        research.pending,
    ];
    assert_eq!(
        figures.map(|amounts| amounts.gpu.to_string()),
        ["1", "3/2", "3/2", "3/4"]
    );
    assert_eq!(research.limit_of_parent.gpu_ppm, 750_000);
    assert_eq!(
        queue(&status, "root").unwrap().allocated.gpu.to_string(),
        "2"
    );
    rig.run("acquire").fails(2, "--queue");
}

#[test]
fn a_limit_of_zero_grants_nothing() {
    let rig = rig_with(&format!(
        "{ONE_GPU}[[queue]]\nname = \"shut\"\nlimit = \"0%\""
    ));
    rig.run("acquire --gpu 1/6000")
        .fails(65, "shut has a limit of 0");
}

#[test]
fn a_request_that_cannot_start_holds_nobody_up() {
    let rig = rig_with(TWO_GPUS);
    rig.run("drain gpu1").ok();
    let stuck = rig.acquire("--gpu 2 --priority 9").lease;
    assert_eq!(rig.acquire("--gpu 1/2").state, LeaseState::Granted);
    rig.run(&format!("why {stuck}"))
        .prints("needs 2 devices")
        .prints("gpu1 is drained");
}

#[test]
fn a_whole_device_is_reserved_against_a_stream_of_quarters() {
    let rig = rig_with(ONE_GPU);
    let quarter = rig.acquire("--gpu 1/4").lease;
    let whole = rig.acquire("--gpu 1").lease;
    let later = rig.acquire("--gpu 1/4").lease;
    assert_eq!(rig.status().devices[0].reserved_for, Some(whole));
    rig.run(&format!("why {later}"))
        .prints(&format!("kept for lease {whole}"));
    rig.run(&format!("why {whole}")).prints("reserved gpu0");

    rig.run(&format!("release {quarter}")).ok();
    assert_eq!(rig.state(whole), Some(LeaseState::Granted));
    assert_eq!(rig.state(later), Some(LeaseState::Waiting));
}

#[test]
fn only_strict_reservations_keep_a_device_idle_behind_a_job_that_runs_for_days() {
    for (value, state) in [
        ("true", LeaseState::Granted),
        ("'strict'", LeaseState::Waiting),
    ] {
        let rig = rig_with(&format!("reservations = {value}\n{TWO_GPUS}"));
        rig.acquire("--gpu 1 --time 30d");
        rig.acquire("--gpu 2");
        let later = rig.acquire("--gpu 1").lease;
        assert_eq!(rig.state(later), Some(state));
    }
}

#[test]
fn a_borrower_is_preempted_to_restore_a_guarantee() {
    let rig = rig_with(&format!("{TWO_GPUS}{TEAMS}"));
    let mut within = rig.job("--queue research --gpu 1").granted();
    let mut borrower = rig.job("--queue research --gpu 1/2").granted();
    let _owner = rig.job("--queue vision --gpu 1").granted();
    assert_eq!(borrower.exit_status().code(), Some(143));
    assert!(within.is_running());
    rig.run(&format!("why {}", borrower.lease))
        .prints("preempted");
    rig.run("events")
        .prints("must end: it was preempted for lease 3 (vision)");
}

#[test]
fn a_preempted_deadline_lease_lasts_for_the_grace_time_and_then_goes() {
    let rig = rig_with(&format!("grace = \"100ms\"\n{TWO_GPUS}{TEAMS}"));
    rig.acquire("--queue research --gpu 1");
    let borrower = rig.acquire("--queue research --gpu 1/2").lease;
    rig.run("acquire --queue vision --gpu 1").ok();
    rig.run(&format!("why {borrower}"))
        .prints("ended: it was preempted");
}

#[test]
fn a_drained_device_keeps_its_leases_and_takes_no_more() {
    let rig = rig_with(ONE_GPU);
    let running = rig.acquire("--gpu 1/2").lease;
    rig.run("drain gpu0").ok().says(&format!("lease {running}"));
    rig.run("drain gpu0").prints("already");
    let waiting = rig.acquire("--gpu 1/2").lease;
    rig.run(&format!("why {waiting}"))
        .prints("gpu0 is draining");

    rig.run("stop").ok();
    assert_eq!(rig.status().devices[0].state, DeviceState::Draining);
    rig.run("resume gpu0").ok();
    assert_eq!(rig.state(waiting), Some(LeaseState::Granted));
    rig.run("drain gpu1").fails(2, "gpu0");
}

#[test]
fn a_request_for_a_paused_device_is_told_which_sensor_it_is() {
    let rig = rig_with(&format!(
        "{ONE_GPU}[[sensor]]\nkind = \"lm75\"\naddress = 0x49\npause = \"80C\""
    ));
    let (paused, sensor) = ("gpu0 is paused: ", "sensor lm75@0x49");
    rig.run("acquire --no-wait").fails(75, paused).says(sensor);
    rig.run("acquire --detach").ok().says(paused).says(sensor);
}

#[test]
fn entitle_is_all_or_nothing_and_leaves_leases_alone() {
    let rig = rig_with(&format!("{TWO_GPUS}{TEAMS}"));
    let lease = rig.acquire("--queue vision --gpu 2").lease;
    let bounds = || {
        let vision = queue(&rig.status(), "vision").unwrap().clone();
        format!("{} {}", vision.guarantee.gpu, vision.limit.gpu)
    };
    rig.run("entitle vision --capacity 70% --limit 80%")
        .fails(2, "120%");
    rig.run("entitle vision --limit 2w").fails(2, "2w");
    rig.run("entitle visoin --limit 5%")
        .fails(2, "did you mean");
    assert_eq!(bounds(), "1 2");

    rig.run("entitle vision --capacity 30% --limit 60%").ok();
    rig.run("entitle vision --capacity 30% --limit 60%")
        .prints("nothing changed");
    rig.kill_daemon();
    assert_eq!(bounds(), "3/5 6/5");
    assert_eq!(rig.state(lease), Some(LeaseState::Granted));
    rig.run("config show").prints("60%");
}

#[test]
fn queues_are_made_on_demand_and_go_when_idle() {
    let config =
        format!("default-queue = \"users.{{user}}\"\n{ONE_GPU}{PER_USER}idle-time = \"3s\"");
    let rig = rig_with(&config);
    let lease = rig.acquire("--gpu 1/2");
    let name = format!("users.{}", lease.user);
    assert_eq!(lease.queue, name);
    rig.run("acquire --gpu 1/4 --no-wait")
        .fails(75, &format!("{name} is at its limit of 1/2"));
    rig.run("entitle users.guest --capacity 10%").ok();

    rig.kill_daemon();
    rig.apply(&format!("placement = \"first\"\n{config}")).ok();
    assert!(queue(&rig.status(), &name).unwrap().on_demand);
    rig.run(&format!("release {}", lease.lease)).ok();
    rig.until("the idle queue is gone", |status| {
        queue(status, &name).is_none()
    });
}

#[test]
fn requests_that_race_for_a_new_queue_all_get_it() {
    let rig = rig_with(&format!("{ONE_GPU}{PER_USER}"));
    let mut clients: Vec<_> = (0..8).map(|_| rig.client()).collect();
    let (queue, gpu) = (Some("users.new".into()), Some("1/16".into()));
    let request = Acquire {
        queue,
        gpu,
        ..Acquire::default()
    };
    clients
        .iter_mut()
        .for_each(|client| client.send(request.clone()).unwrap());
    rig.until("all have leases", |status| status.leases.len() == 8);
}

#[test]
fn an_exclusive_partition_serves_only_those_who_name_it() {
    let partition = "partition = \"fast\"\n[[partition]]\nname = \"fast\"\nexclusive = true";
    let rig = rig_with(&format!("{TWO_GPUS}{partition}"));
    assert_eq!(rig.acquire("").devices, ["gpu0"]);
    rig.run("acquire --no-wait").fails(75, "gap");
    assert_eq!(rig.acquire("--partition fast").devices, ["gpu1"]);
    assert_eq!(
        rig.status().queues[0].partitions[0]
            .allocated
            .gpu
            .to_string(),
        "1"
    );
}

#[test]
fn user_caps_are_named() {
    let caps = "[[queue]]\nname = \"q\"\nuser-limit = \"50%\"\nmax-running = 2\nmax-time = \"1h\"";
    let rig = rig_with(&format!("{ONE_GPU}{caps}"));
    rig.run("acquire --gpu 2/3").fails(65, "user-limit of 1/2");
    rig.run("acquire --gpu 1/4 --time 2h")
        .fails(65, "max-time of 1h");
    rig.acquire("--gpu 1/3");
    rig.run("acquire --gpu 1/3 --no-wait")
        .fails(75, "user-limit of 1/2, and this user holds 1/3");
    rig.acquire("--gpu 1/100");
    rig.run("acquire --gpu 1/100 --no-wait")
        .fails(75, "2 leases at once");
}

#[test]
fn a_refused_configuration_leaves_the_running_one() {
    let rig = rig_with(&format!("{TWO_GPUS}{TEAMS}"));
    let lease = rig.acquire("--queue vision --device gpu1 --gpu 1/2").lease;
    let (before, named) = (rig.run("config show").ok().stdout, format!("lease {lease}"));

    rig.apply(&format!("{TWO_GPUS}{TEAMS}limt = \"5%\""))
        .fails(2, "line 16")
        .says("limit");
    rig.apply(&format!("{ONE_GPU}{TEAMS}"))
        .fails(2, "gpu1")
        .says(&named);
    rig.apply(&format!("{}{TEAMS}", TWO_GPUS.replace("24", "16")))
        .fails(2, &named);
    rig.apply(TWO_GPUS).fails(2, "queue vision").says(&named);
    assert_eq!(rig.run("config show").ok().stdout, before);
}

#[test]
fn configurations_can_be_applied_under_load() {
    let rig = rig_with(&format!("{TWO_GPUS}{TEAMS}"));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..8 {
                    rig.run("run --queue research --gpu 1/2 -- true").ok();
                }
            });
        }
        for round in 0..8 {
            let extra = format!("[[queue]]\nname = \"extra{round}\"\n");
            rig.apply(&format!("{TWO_GPUS}{extra}{TEAMS}")).ok();
        }
    });
    assert_eq!(rig.status().leases, []);
}

#[test]
fn teams_take_turns_and_past_use_outlives_the_daemon() {
    let rig = rig_with(&format!(
        "{ONE_GPU}{}",
        TEAMS.replace("75%", "100%").replace("true", "false")
    ));
    let [first, again] = [(); 2].map(|()| rig.acquire("--queue vision --gpu 1").lease);
    let other = rig.acquire("--queue research --gpu 1").lease;
    rig.run(&format!("release {first}")).ok();
    assert_eq!(rig.state(other), Some(LeaseState::Granted));

    rig.kill_daemon();
    rig.acquire("--queue research --gpu 1");
    rig.run("status").prints("past GPU time by queue: ");
    rig.run(&format!("why {again}"))
        .prints("where less goes first: vision ");
    let status: serde_json::Value = rig.run("status --json").json();
    let queues = status["past_use"]["queues"].as_array().unwrap();
    let vision = queues.iter().find(|it| it["name"] == "vision").unwrap();
    assert!(vision["gpu_seconds"].as_f64() > Some(0.9));
}

#[test]
fn a_lease_is_updated_in_place() {
    let rig = rig_with(&format!(
        "{ONE_GPU}{PER_USER}[[queue]]\nname = 'short'\nmax-time = '1h'\n"
    ));
    let [running, _, later] =
        [(); 3].map(|()| rig.acquire("--queue short --gpu 1/2 --gpu-mem 20GiB").lease);
    rig.run(&format!("update {later} --priority 5")).ok();
    rig.run(&format!("update {running} --time 2h"))
        .fails(65, "max-time of 1h");
    rig.run(&format!("update {running} --time 1ms"))
        .fails(2, "already run for longer");
    rig.run(&format!("update {running} --queue nowhere"))
        .fails(2, "nowhere");
    rig.run("update 999 --priority 1").fails(2, "999");
    rig.run(&format!("update {running} --time 30m")).ok();
    let moved = rig.acquire("--queue short --gpu 1/8").lease;
    rig.run(&format!("update {moved} --queue users.ana")).ok();

    rig.kill_daemon();
    rig.run(&format!("release {running}")).ok();
    assert_eq!(rig.state(later), Some(LeaseState::Granted));
    let leases = rig.status().leases;
    let moved = leases.iter().find(|it| it.lease == moved).unwrap();
    assert_eq!((&*moved.queue, moved.time_ms), ("users.ana", None));
    rig.run("events").prints("gave lease 3 priority 5");
}

#[test]
fn a_job_with_no_gpu_runs_on_a_full_box_and_sees_no_device() {
    let rig = rig_with(&format!("[host]\ncpu = 4\n{ONE_GPU}"));
    rig.acquire("--gpu 1");
    let lease = rig.acquire("--gpu 0 --cpu 3");
    assert_eq!(
        (lease.state, lease.devices.len(), lease.gpu.0),
        (LeaseState::Granted, 0, 0)
    );
    assert_eq!(lease.env["CUDA_VISIBLE_DEVICES"], "");
    rig.run("run --gpu 0 --cpu 1 --no-wait -- true").ok();
    rig.run("run --gpu 0 --cpu 2 --no-wait -- true")
        .fails(75, "the host has 1 of cpu free");
    rig.run("run --gpu 0 --gpu-mem 1GiB -- true")
        .fails(2, "asks for no device");
}
