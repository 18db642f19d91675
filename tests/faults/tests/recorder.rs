//! The flight recorder, through hangs and power cuts.

use aliquot_core::LeaseId;
use aliquot_faults::{Client, Rig, configuration, request};
use aliquot_link::{Answer, Command, Configuration, Event};
use aliquot_sensors::{Reading, Sensor, Source, WhenSilent};
use aliquot_wire::{self as wire, Presence};

const MINUTE_MS: u64 = 60_000;

/// A thermometer, a meter on each of two cards, and one on their supply.
fn measured() -> Configuration {
    let mut configuration = configuration(2, 1);
    let thermometer = (Source::Lm75 { address: 0x48 }, 0b11);
    let meters = [0b01, 0b10, 0b11].map(|devices| (Source::HostPower, devices));
    configuration.sensors = Vec::from_iter([thermometer].into_iter().chain(meters).map(
        |(source, devices)| Sensor {
            when_silent: WhenSilent::Ignore,
            ..Sensor::new(source, devices)
        },
    ));
    configuration
}

/// Lets time pass while the meters read these watts.
fn draw(rig: &mut Rig, watts: [Option<i32>; 3], ms: u64) {
    for _ in 0..ms / 1_000 {
        for (index, watts) in watts.into_iter().enumerate() {
            (rig.link).feed(index + 1, watts.map(|it| Reading::from_millis(it * 1000)));
        }
        rig.wait(1_000);
    }
}

fn told(rig: &mut Rig) -> Vec<wire::Event> {
    let board = |event| match event {
        Event::Board { event, .. } => Some(event),
        _ => None,
    };
    rig.events.drain(..).filter_map(board).collect()
}

/// Boots the host again, and gives the leases of a crash, and each sample's time and temperature.
fn report(rig: &mut Rig) -> (Option<Vec<LeaseId>>, Vec<(u64, i32)>) {
    let memory = rig.link.memory();
    rig.events.clear();
    rig.reboot_host();
    rig.start_daemon(memory, []);
    rig.wait(5_000);
    let (mut leases, mut samples) = (None, Vec::new());
    for event in told(rig) {
        match event {
            wire::Event::HostCrashed(crash) => {
                leases = Some(crash.leases[..crash.running.into()].to_vec());
            }
            wire::Event::Recalled { unix_ms, sample } => {
                samples.push((unix_ms, sample.hottest.unwrap().1.to_millis() / 1000));
            }
            _ => {}
        }
    }
    (leases, samples)
}

#[test]
fn the_last_minutes_and_the_running_leases_outlast_a_hang_or_a_power_cut() {
    for (cuts_power, has_snapshot) in [(false, false), (true, false), (true, true)] {
        let mut rig = Rig::configured(measured());
        let leases = [(); 3].map(|()| rig.submit(request(1, "1")).id);
        for celsius in 40..70 {
            rig.board.pins().celsius = Some(celsius);
            rig.wait(20_000);
        }
        if has_snapshot {
            rig.call(measured());
        }
        let down_ms = 1_800_000_000_000 + rig.now_ms;
        rig.daemon_runs = false;
        if cuts_power {
            rig.reset_board();
        }
        rig.board.pins().celsius = Some(20);
        rig.wait(600 * MINUTE_MS);

        let (ran, samples) = report(&mut rig);
        assert_eq!(ran.unwrap(), leases[..2]);
        let before = Vec::from_iter(samples.iter().filter(|it| it.0 <= down_ms));
        assert!(
            before[0].0 <= down_ms - 4 * MINUTE_MS + 20_000,
            "{samples:?}"
        );
        assert!(before.last().unwrap().0 >= down_ms - 21_000, "{samples:?}");
        assert!(before.last().unwrap().1 >= 68);
        assert!(before.is_sorted_by(|a, b| a.1 < b.1), "{samples:?}");
        rig.link.set_presence(Presence::Leaving);
        rig.wait(1_000);
        assert_eq!(report(&mut rig), (None, vec![]), "told twice");
    }
}

#[test]
fn a_clean_shutdown_and_a_box_with_no_sensor_have_nothing_to_report() {
    for (configuration, presence) in [
        (measured(), Presence::Leaving),
        (configuration(1, 1), Presence::Armed),
    ] {
        let mut rig = Rig::configured(configuration);
        rig.wait(10 * MINUTE_MS);
        rig.link.set_presence(presence);
        rig.wait(MINUTE_MS);
        assert_eq!(report(&mut rig), (None, vec![]));
    }
}

#[test]
fn nor_has_one_whose_sensors_were_taken_out() {
    let mut rig = Rig::configured(measured());
    rig.wait(MINUTE_MS);
    rig.call(configuration(2, 1));
    rig.reset_board();
    assert_eq!(report(&mut rig), (None, vec![]));
}

#[test]
fn energy_is_counted_once_and_goes_on_across_a_reset() {
    let mut rig = Rig::configured(measured());
    // The supply's meter sees the cards too. Without it, theirs add up.
    draw(&mut rig, [Some(100), Some(200), Some(360)], 60 * MINUTE_MS);
    rig.reset_board();
    draw(&mut rig, [Some(100), Some(200), None], 60 * MINUTE_MS);
    let last = told(&mut rig).into_iter().rev().find_map(|it| match it {
        wire::Event::Sampled { sample, energy_mj } => Some((sample.power_mw, energy_mj)),
        _ => None,
    });
    let (power_mw, energy_mj) = last.unwrap();
    assert_eq!(power_mw, Some((300_000, 300_000)));
    // A reset loses a sample at most, and the last is still in the making.
    assert!(
        (655..=660).contains(&(energy_mj / 3_600_000)),
        "{energy_mj}"
    );
}

#[test]
fn a_day_of_samples_takes_little_of_the_flashs_life() {
    let mut rig = Rig::configured(Configuration {
        blob: vec![7; 60 << 10],
        ..measured()
    });
    let erases = |rig: &mut Rig| match rig.call(Command::Info) {
        Answer::Info(info) => info.flash.sectors_opened,
        other => panic!("{other:?}"),
    };
    let before = erases(&mut rig);
    for _ in 0..24 {
        draw(&mut rig, [Some(300), Some(300), Some(700)], 60 * MINUTE_MS);
        rig.events.clear();
    }
    let a_day = erases(&mut rig) - before;
    println!("{a_day} erases a day");
    // Each of 256 sectors bears 100,000, and the recorder may have a hundredth of ten years' worth.
    assert!((1..256 * 100_000 / 3_650 / 100).contains(&a_day), "{a_day}");
}
