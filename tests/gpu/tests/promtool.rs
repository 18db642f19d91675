//! `/metrics` of a real daemon, and the example alerts. `cargo xtask engines prometheus` runs the
//! test that needs Prometheus's `promtool`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use aliquot_gpu_tests::{Machine, card};
use aliquot_system_tests::api::{Client, Hello, LeaseState};
use aliquot_system_tests::{Outcome, Rig, eventually};

const CONFIG: &str = r#"
[[queue]]
name = "vision"
capacity = "75%"
[[queue]]
name = "batch"
capacity = "25%"
preemptible = true
[[sensor]]
kind = "gpu-temperature"
pause = "85C"
"#;

struct Served {
    rig: Rig,
    daemon: Child,
    address: String,
}

impl Served {
    fn on(rig: Rig) -> Self {
        let mut serve = rig.command("serve --metrics 127.0.0.1:0");
        let daemon = serve.stderr(Stdio::null()).spawn().unwrap();
        let mut client = eventually("it listens", || Client::connect(&rig.home()).ok());
        let address = client.call(Hello {}).unwrap().metrics.unwrap();
        Self {
            rig,
            daemon,
            address,
        }
    }

    fn scrape(&self) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n")
            .unwrap();
        let response = io::read_to_string(stream).unwrap();
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        response.split_once("\r\n\r\n").unwrap().1.to_owned()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.daemon.kill();
        let _ = self.daemon.wait();
    }
}

/// The page after a preemption, with half a GPU held in `vision` and three quarters waiting.
fn busy_page() -> String {
    let machine = Machine::with_cards(&[card()]);
    let served = Served::on(machine.rig());
    let rig = &served.rig;
    rig.apply(CONFIG).ok();
    let mut victim = rig.job("--queue batch --gpu 1").granted();
    let claim = rig.acquire("--queue vision --gpu 1/2");
    victim.exit_status();
    rig.until_state(claim.lease, Some(LeaseState::Granted));
    rig.acquire("--queue vision --gpu 3/4");
    served.scrape()
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

#[test]
fn the_page_has_the_figures_and_every_metric_that_the_alerts_use() {
    let page = busy_page();
    let value = |series: &str| -> f64 {
        let line = page.lines().find(|line| line.starts_with(series));
        let line = line.unwrap_or_else(|| panic!("no {series} in\n{page}"));
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    for (name, queue, expected) in [
        ("guarantee_gpus", "batch", 0.25),
        ("limit_gpus", "vision", 1.0),
        ("allocated_gpus", "vision", 0.5),
        ("allocated_gpus", "root", 0.5),
        ("pending_gpus", "vision", 0.75),
        ("reserved_gpus", "batch", 0.0),
        ("preemptions_total", "batch", 1.0),
        ("preemptions_total", "vision", 0.0),
        ("wait_seconds_count", "vision", 1.0),
    ] {
        let series = format!("aliquot_queue_{name}{{queue=\"{queue}\"}}");
        assert_eq!(value(&series), expected, "{series}");
    }
    assert_eq!(value("aliquot_device_temperature_celsius{"), 40.0);
    assert_eq!(value("aliquot_sensor_temperature_celsius{"), 40.0);
    for queue in ["batch", "vision"] {
        let user = page.split("gpu_seconds_total{user=").nth(1).unwrap();
        let user = user.split(',').next().unwrap();
        let series = format!("aliquot_gpu_seconds_total{{user={user},queue=\"{queue}\"}}");
        assert!(value(&series) > 0.0, "{series}");
    }
    assert!(value("aliquot_link_sent_frames_total") > 0.0);
    assert!(value("aliquot_flash_used_bytes") > 0.0);

    let alerts = fs::read_to_string(in_repository("examples/alerts.yml")).unwrap();
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let used: Vec<_> = words.filter(|word| word.starts_with("aliquot_")).collect();
    assert!(used.len() >= 10);
    used.into_iter().for_each(|name| _ = value(name));
}

#[test]
fn a_lease_from_before_the_daemons_start_goes_on_counting() {
    let machine = Machine::with_cards(&[card()]);
    let rig = machine.rig();
    let user = rig.acquire("--gpu 1/2").user;
    rig.run("stop").ok();
    let served = Served::on(rig);
    let series = format!("aliquot_gpu_seconds_total{{user=\"{user}\",queue=\"default\"}} ");
    let seconds = || -> f64 {
        let page = served.scrape();
        let (_, rest) = page.split_once(&series).expect(&page);
        rest.lines().next().unwrap().parse().unwrap()
    };
    assert!(seconds() < seconds());
}

#[test]
fn metrics_are_off_unless_asked_for_and_a_bad_address_is_refused() {
    let rig = Machine::bare().rig();
    rig.run("serve --metrics nonsense")
        .fails(2, "127.0.0.1:9464");
    assert_eq!(rig.client().call(Hello {}).unwrap().metrics, None);
}

#[test]
#[ignore = "needs promtool: run `cargo xtask engines prometheus`"]
fn promtool_accepts_the_page_and_the_alerts() {
    let promtool = |arguments: [&str; 2]| {
        let mut command = Command::new(std::env::var_os("PROMTOOL").unwrap_or("promtool".into()));
        command.args(arguments);
        command
    };
    let page = tempfile::NamedTempFile::new().unwrap();
    fs::write(&page, busy_page()).unwrap();
    Outcome::of(promtool(["check", "metrics"]).stdin(File::open(&page).unwrap())).ok();
    Outcome::of(promtool(["check", "rules"]).arg(in_repository("examples/alerts.yml"))).ok();
    Outcome::of(promtool(["test", "rules"]).arg(in_repository("tests/gpu/alerts-test.yml"))).ok();
}
