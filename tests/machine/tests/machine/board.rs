//! The emulated Pico as a USB device of the guest.

use aliquot_emulators::Pico;
use aliquot_machine::{Guest, Outcome};
use aliquot_system_tests::api::BoardInfo;

use crate::job::{self, Job};
use crate::reboot::reboot_and_reset_with_jobs;

const FLASH: &str = "aliquot board flash --timeout 5m /usr/share/aliquot/firmware/aliquot-pico.uf2";

/// Plugs the board in, or in again, and waits until udev has done with this port.
pub fn plug_in(guest: &Guest, pico: &mut Pico, port: &str) {
    pico.plug_into(guest.usb_socket());
    guest.until(&format!("stat -c %G {port} | grep dialout"));
}

/// Runs `board flash`, mounts the drive as that says, and asks for `board info` straight after.
fn flash(guest: &Guest) -> BoardInfo {
    let both = format!("{FLASH} >&2 && aliquot board info --json");
    let start = format!("rm -f flash.*; ({both} || echo failed) >flash.out 2>flash.log &");
    guest.run(&start).ok();
    let advice =
        guest.until("test -s flash.out && cat flash.log || grep 'mount it with' flash.log");
    let mount = advice.stdout.split("`sudo ").nth(1).expect(&advice.stdout);
    guest.run(mount.split('`').next().unwrap()).ok();
    guest.until("test -s flash.out");
    guest.run("cat flash.log").prints("now runs version");
    guest.run("cat flash.out").json()
}

fn info(guest: &Guest) -> BoardInfo {
    guest.until("aliquot board info --json").json()
}

fn self_test(guest: &Guest) -> Outcome {
    let report = guest.run("aliquot board test").ok();
    println!("{}", report.stdout);
    report.prints("reset       ok")
}

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn a_new_pico_is_flashed_found_moved_to_and_flashed_again() {
    let guest = Guest::with_daemon();
    job::install(&guest);
    guest
        .run("aliquot run --detach --gpu 1/3 -- job running")
        .ok();
    let running = Job::started(&guest, "running");

    let mut pico = Pico::blank();
    pico.plug_into(guest.usb_socket());
    guest.until("aliquot board list 2>&1 | grep 'in its bootloader'");
    assert_eq!(flash(&guest).kind, "builtin");
    guest
        .run("aliquot board list")
        .prints("/dev/ttyACM0  e6605838831a2b3c");
    guest
        .run("stat -c '%G %a' /dev/ttyACM0")
        .prints("dialout 660");
    guest
        .run("udevadm info /dev/ttyACM0")
        .prints("ID_MM_PORT_IGNORE=1");
    let kernel = guest.read("dmesg");
    assert!(
        kernel.contains("Product: Aliquot arbiter") && !kernel.contains("top speed"),
        "{kernel}"
    );

    // Naming the board moves nothing, and the daemon says so.
    guest.write("/etc/default/aliquot", "ALIQUOT_BOARD=auto\n");
    guest.run("systemctl restart aliquot").ok();
    guest.until("journalctl --unit aliquot | grep 'is not used.*aliquot board use auto'");
    guest
        .run("aliquot board info")
        .ok()
        .says("aliquot board use auto");

    guest.run("aliquot board use auto").prints("/dev/ttyACM0");
    let new = info(&guest);
    assert_eq!((new.boot_count, new.arbiter.link.reconnects), (1, 0));
    assert_eq!(new.reset_cause, "power on");

    // The first drive's mount is still there.
    let updated = flash(&guest);
    assert_eq!(
        (updated.boot_count, &*updated.reset_cause),
        (2, "restart on request")
    );
    self_test(&guest).prints("through the daemon");
    (guest.run("aliquot run --gpu 1 --no-wait -- true")).fails(75, "2/3");
    running.assert_undisturbed();
}

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn the_board_stays_the_system_daemons_through_a_rival_a_replug_and_a_hang() {
    let guest = Guest::with_daemon();
    let mut pico = Pico::start();
    plug_in(&guest, &mut pico, "/dev/ttyACM0");
    self_test(&guest).prints("with no daemon");
    guest.run("aliquot board use auto").ok();
    let lease = guest.read("aliquot acquire --gpu 1/2");

    // The port is free while the system daemon is down.
    let private = "runuser -u ana -g ana -G dialout -- env ALIQUOT_HOME=/home/ana/h2 aliquot";
    guest.run("systemctl stop aliquot").ok();
    (guest.run(&format!("{private} board info"))).prints("builtin");
    (guest.run(&format!("{private} events"))).prints("left to the system daemon");
    guest.run("systemctl start aliquot").ok();
    assert_eq!(info(&guest).kind, "pico");

    // Two users' worth of short jobs. Each either runs once, or is told that the board is away.
    let load = "
        touch ran statuses
        for _ in 1 2; do
            while test ! -e enough; do
                status=0; aliquot run --gpu 1/4 -- sh -c 'echo >>ran' || status=$?
                echo $status >>statuses
            done && echo >>stopped &
        done";
    guest.run(load).ok();
    let more_jobs_run = || {
        let so_far = guest.read("wc -l <ran");
        guest.until(&format!("test $(wc -l <ran) -gt $(({so_far} + 3))"));
    };
    more_jobs_run();
    // A port that is still open keeps its name from the next one.
    guest.run("sleep infinity </dev/ttyACM0 &").ok();
    pico.kill();
    guest.until("aliquot board info 2>&1 | grep 'no board is plugged in'");
    plug_in(&guest, &mut pico, "/dev/ttyACM1");
    more_jobs_run();
    let replugged = info(&guest);
    assert_eq!(
        (&*replugged.arbiter.board, replugged.boot_count),
        ("/dev/ttyACM1", 2)
    );

    pico.hang_usb();
    guest.until("aliquot board logs | grep RP2040-E15");
    more_jobs_run();
    assert_eq!(info(&guest).boot_count, 2);

    guest.until("touch enough; test $(wc -l <stopped) = 2");
    assert_eq!(guest.read("grep -c ^0 statuses"), guest.read("wc -l <ran"));
    assert_eq!(guest.read("grep -v -e ^0 -e ^69 statuses || true"), "");
    guest.until("aliquot acquire --gpu 1/2 --no-wait");
    guest.run(&format!("aliquot release {lease}")).ok();
}

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn a_reboot_and_a_reset_with_the_board_powered_throughout() {
    let guest = Guest::with_daemon();
    let mut pico = Pico::start();
    plug_in(&guest, &mut pico, "/dev/ttyACM0");
    guest.run("aliquot board use auto").ok();
    reboot_and_reset_with_jobs(&guest);
    let after = info(&guest);
    assert_eq!((&*after.kind, after.boot_count), ("pico", 1));
}
