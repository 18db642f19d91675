//! The fence and the caps under the system daemon, on device files that have no driver behind them.

use aliquot_gpu_tests::{Card, Driver, card};
use aliquot_machine::Guest;

/// `opens` prints the devices that it is let through to. Those that are then say that they have no driver.
const OPENS: &str = r#"#!/bin/bash
for name in -uvm 0 1 ctl; do
    [[ $( (: <>"/dev/nvidia$name") 2>&1) == *"not permitted"* ]] || open+=("$name")
done
echo "${open[@]}"
"#;
const NO_FENCE: &str = "-uvm 0 1 ctl";
const OUTSIDE: &str = "0 1 ctl";
pub const ON_FIRST: &str = "-uvm 0 ctl";
const ON_SECOND: &str = "-uvm 1 ctl";

/// Holds a lease through the socket, as Spark's executor does, and runs `opens` as its worker. Then a
/// process of the same login that is no child of it does, and then a worker after the release.
const HOLDER: &str = r#"#!/usr/bin/perl
use IO::Socket::UNIX;
pipe my $go, my $now;
if (!fork) { close $now; <$go>; exec 'opens' }
if (fork) { close $now; wait; wait; exit }
my $daemon = IO::Socket::UNIX->new('/var/lib/aliquot/aliquot.sock') or die;
print $daemon qq({"v":1,"op":"acquire","gpu":"1/8","device":"$ARGV[0]","hold":"$ARGV[1]"}\n);
my ($lease) = <$daemon> =~ /"lease":"(\d+)"/ or die;
system 'opens';
close $now;
sleep 1 until -s '/var/tmp/holder' > 15;
print $daemon qq({"v":1,"op":"release","lease":"$lease"}\n);
<$daemon>;
system 'opens';
"#;

/// Gives the guest a driver of this version, with two cards.
pub fn install(guest: &Guest, version: &str) -> [Card; 2] {
    let cards = [card(), card()];
    let driver = Driver {
        cards: cards.to_vec(),
        version: Some(version.into()),
        ..Driver::default()
    };
    guest.write("/usr/local/bin/opens", OPENS);
    // The stand-in writes beside itself, and this is a place where the units may.
    guest.write(
        "/dev/shm/driver/nvml.json",
        &serde_json::to_string(&driver).unwrap(),
    );
    let script = "cp stand-in.so /dev/shm/driver/libnvidia-ml.so.1
        cp stand-in.so /dev/shm/driver/libcuda.so.1
        mkdir -m 777 /dev/shm/driver/cuda
        ldconfig /dev/shm/driver
        cd /dev
        mknod -m 666 nvidia-uvm c 500 0; mknod -m 666 nvidiactl c 195 255
        mknod -m 666 nvidia0 c 195 0; mknod -m 666 nvidia1 c 195 1
        systemctl enable --now aliquot";
    guest.run(script).ok();
    cards
}

pub fn apply(guest: &Guest, toml: &str) {
    guest.write("box.toml", toml);
    guest.until("aliquot config apply box.toml");
}

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn every_kind_of_lease_reaches_its_card_and_nothing_else_starts_cuda() {
    let guest = Guest::start();
    let [first, second] = install(&guest, "580.0.0").map(|card| card.uuid);
    assert_eq!(guest.read("opens"), NO_FENCE);
    apply(&guest, "fence = true");
    assert_eq!(guest.read("opens"), OUTSIDE);

    let ana = guest.log_in("ana");
    let script = format!(
        "opens
         aliquot run --gpu 1/8 --device {first} -- opens
         aliquot run --gpu 0 -- opens
         aliquot run --gpu 2 -- opens
         aliquot run --device {second} --device-names index -- printenv CUDA_VISIBLE_DEVICES
         aliquot wait $(aliquot submit --device {second} -- opens) >&2; aliquot logs j1
         lease=$(aliquot acquire --device {second}); aliquot run --lease $lease -- opens
         opens; aliquot release $lease >&2"
    );
    let expected = [
        OUTSIDE, ON_FIRST, OUTSIDE, NO_FENCE, "0", ON_SECOND, ON_SECOND, OUTSIDE,
    ];
    assert_eq!(ana.read(&script), expected.join("\n"));

    guest.write("/usr/local/bin/holder", HOLDER);
    for hold in ["connection", "deadline"] {
        let script = format!("holder {second} {hold} >/var/tmp/holder; cat /var/tmp/holder");
        assert_eq!(ana.read(&script), [ON_SECOND, OUTSIDE, OUTSIDE].join("\n"));
    }

    // A container is a process of the engine's, in a cgroup and a pid namespace of its own.
    let container = format!(
        "mkfifo /run/ask /run/answer
         systemd-run --quiet --unit container unshare --pid --fork sh -c \
             'while read _ </run/ask; do opens >/run/answer; done'
         ask() {{ echo >/run/ask; cat /run/answer; }}
         ask
         lease=$(aliquot acquire --device {first})
         aliquot adopt $lease --watch-only --pid $(systemctl show --value -p MainPID container) >&2
         ask; aliquot release $lease >&2; ask"
    );
    assert_eq!(
        guest.read(&container),
        [OUTSIDE, ON_FIRST, OUTSIDE].join("\n")
    );

    // A pod's cgroup is adopted before those of its containers are made.
    let pod = format!(
        "systemctl start pod.slice
         lease=$(aliquot acquire --device {second})
         aliquot adopt $lease --watch-only --cgroup /pod.slice >&2
         systemd-run --quiet --scope --slice pod-a.slice opens
         aliquot release $lease >&2
         systemd-run --quiet --scope --slice pod-a.slice opens"
    );
    assert_eq!(guest.read(&pod), [ON_SECOND, OUTSIDE].join("\n"));
    ana.run("aliquot doctor").prints("does not cover Vulkan");
}

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn the_fence_outlasts_the_daemon_and_is_lifted_when_it_is_turned_off_or_removed() {
    let guest = Guest::start();
    let [first, _] = install(&guest, "615.10.01").map(|card| card.uuid);
    apply(&guest, "fence = true\ncaps = true");
    let job = format!(
        "mkfifo /run/ask /run/answer
         aliquot run --detach --gpu 1/4 --device {first} -- sh -c \
             'while read _ </run/ask; do opens >/run/answer; done'"
    );
    guest.run(&job).ok();
    let both = "opens; echo >/run/ask; cat /run/answer";
    let fenced = [OUTSIDE, ON_FIRST].join("\n");
    assert_eq!(guest.read(both), fenced);
    let limit = guest.until("cat /dev/shm/driver/nvml.limits");
    let limit = limit.prints(&format!("{first} {}/lease-1-", crate::job::SUBTREE));
    limit.prints(&format!(" 0 {}\n", 5700_u64 << 20));
    guest
        .run("setpriv --reuid ana --regid ana --clear-groups aliquot doctor --gpu")
        .prints("the cap refused the memory");

    guest.run("systemctl stop aliquot 'aliquot-fence@*'").ok();
    assert_eq!(guest.read(both), fenced);
    guest.run("systemctl start aliquot").ok();
    guest.until("aliquot status");
    assert_eq!(guest.read(both), fenced);
    let script = format!(
        "systemctl stop 'aliquot-fence@*'; aliquot run --gpu 1/4 --device {first} -- opens; ls /sys/fs/bpf/aliquot | wc -l"
    );
    assert_eq!(guest.read(&script), format!("{ON_FIRST}\n1"));

    let is_lifted = format!("test \"$(opens)\" = '{NO_FENCE}'");
    apply(&guest, "");
    guest.until(&is_lifted);
    apply(&guest, "fence = true");
    assert_eq!(guest.read(both), fenced);
    guest.run("dpkg --remove aliquot").ok();
    guest.until(&is_lifted);
}
