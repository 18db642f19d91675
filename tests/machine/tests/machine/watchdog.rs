//! The board's watchdog, with its pin wired to the guest's reset.

use aliquot_emulators::Pico;
use aliquot_machine::Guest;
use aliquot_system_tests::{ONE_GPU, eventually};
use serde_json::json;

use crate::board::plug_in;
use crate::job::{self, Job};

const WATCHED: &str = r#"
[[sensor]]
kind = "lm75"
address = 0x48

[watchdog]
timeout = "20s"
"#;

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn a_hung_guest_is_reset_and_its_service_comes_back() {
    let guest = Guest::with_daemon();
    let mut pico = Pico::start();
    plug_in(&guest, &mut pico, "/dev/ttyACM0");
    job::install(&guest);
    guest.write("watched.toml", &format!("{ONE_GPU}{WATCHED}"));
    (guest.run("aliquot board use auto; aliquot config apply watched.toml")).ok();
    let ana = guest.log_in("ana");
    (ana.run("aliquot submit --gpu 1/2 --restart -- job camera --obey")).ok();
    Job::started(&guest, "camera");

    // Each of these silences is longer than the timeout.
    let is_armed = "aliquot board watchdog | grep armed";
    guest.until(is_armed);
    guest.suspend(|| pico.pass_ms(25_000));
    guest.until(is_armed);
    let crash = "
        mkdir /run/systemd/system/aliquot.service.d
        printf '[Service]\\nRestart=no\\n' >/run/systemd/system/aliquot.service.d/once.conf
        systemctl daemon-reload
        systemctl kill --signal KILL aliquot";
    guest.run(crash).ok();
    pico.pass_ms(25_000);
    assert_eq!(pico.presses_ms(), [0.0; 0]);
    guest
        .run("systemctl is-failed aliquot; systemctl start aliquot")
        .ok();
    guest.until(is_armed);

    guest
        .run("sync; (sleep 1; echo c >/proc/sysrq-trigger) &")
        .ok();
    eventually("the press", || pico.presses_ms().pop());
    assert_eq!(guest.qmp("query-status", json!({}))["status"], "running");
    assert!(guest.console().contains("Kernel panic"));
    guest.reset();
    Job::started_times(&guest, "camera", 2);
    (guest.run("aliquot events"))
        .prints("the board pressed its reset button (try 1)")
        .prints("flight recorder: at most 25C on lm75@0x48");
    assert_eq!(pico.presses_ms().len(), 1);
}
