//! The stack of the real image, under the heaviest requests at the full limits.

use std::fmt::Write;

use aliquot_emulators::{Options, Qemu};
use aliquot_system_tests::api::{Acquire, Code, Hold, LeaseState};

use crate::{after_start, configured, connected};

/// 64 devices, 64 queues on 6 levels, and a sensor.
pub fn full_config() -> String {
    let mut toml = String::from("[host]\ncpu = 512\nmem = \"1TiB\"\n");
    for index in 0..64 {
        writeln!(toml, "[[device]]\nid = \"gpu{index}\"\ngpu-mem = \"24GiB\"").unwrap();
    }
    let chain = [
        "a",
        "a.b",
        "a.b.c",
        "a.b.c.d",
        "a.b.c.d.e",
        "a.b.c.d.e.deep",
    ];
    for name in chain {
        writeln!(toml, "[[queue]]\nname = \"{name}\"\ncapacity = \"75%\"").unwrap();
    }
    for index in chain.len()..64 {
        writeln!(toml, "[[queue]]\nname = \"q{index}\"\npreemptible = true").unwrap();
    }
    toml + "[[sensor]]\nkind = \"lm75\"\naddress = 0x48\ndevices = [\"gpu0\"]\npause = \"80C\"\n"
}

#[test]
fn a_tenth_of_the_stack_is_never_used() {
    let mut board = Qemu::start_with(Options {
        sensors: true,
        ..Options::default()
    });
    let rig = configured(&board.address(), &full_config());
    let mut client = rig.client();
    let mut acquire = |queue: String, gpu: &str| {
        client.call(Acquire {
            queue: Some(queue),
            gpu: Some(gpu.into()),
            hold: Hold::Connection,
            ..Acquire::default()
        })
    };
    // The first 448 fill the box, and the others wait. The last has to preempt.
    for index in 0..511 {
        acquire(format!("q{}", 6 + index % 8), "1/7").unwrap();
    }
    acquire("a.b.c.d.e.deep".into(), "2").unwrap();
    assert_eq!(acquire("q6".into(), "1/7").unwrap_err().code, Code::Limit);
    let status = rig.status();
    assert!((status.leases.iter()).any(|lease| lease.state == LeaseState::Preempting));
    rig.apply(&format!("placement = \"spread\"\n{}", full_config()))
        .ok();

    let working = connected(&rig);
    board.restart();
    let replaying = after_start(&rig, working.boot_count + 1);
    for info in [working, replaying] {
        let (used, size) = (info.stack_used_bytes.unwrap(), info.stack_bytes.unwrap());
        println!("stack on QEMU: {used} of {size} bytes");
        assert_eq!(info.reset_cause, "power on");
        assert!(used <= size / 10 * 9, "{used} of {size} bytes");
    }
}
