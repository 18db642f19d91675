use aliquot_gpu::{Device, Event, Options, lock_holder};
use aliquot_gpu_tests::*;

use crate::bench::Bench;

#[test]
fn readings_follow_the_card_when_the_order_changes() {
    let machine = Machine::with_cards(&[card(), card(), card()]);
    let mut bench = Bench::plain(&machine);
    machine.change(|driver| {
        driver.cards[0].celsius = 77;
        driver.cards.rotate_left(1);
    });
    let heat = |bench: &Bench, index| bench.state(index).gpu.as_ref()?.reading.temperature_mc;
    bench.until("it is hot", |bench| heat(bench, 0) == Some(77_000));
    assert_eq!([heat(&bench, 1), heat(&bench, 2)], [Some(40_000); 2]);
    assert!((0..3).all(|index| bench.state(index).lost.is_none()));
}

#[test]
fn a_card_that_vanishes_is_lost_and_has_no_readings_until_it_is_back() {
    let cards = [card(), card()];
    let machine = Machine::with_cards(&cards);
    let mut bench = Bench::plain(&machine);
    machine.change(|driver| drop(driver.cards.remove(0)));
    bench.until("it is lost", |bench| bench.state(0).lost.is_some());
    assert_eq!(bench.state(0).gpu.as_ref().unwrap().reading.power_mw, None);
    assert_eq!(bench.state(1).lost, None);

    machine.change(|driver| driver.cards = cards.to_vec());
    bench.until("it is back", |bench| bench.state(0).lost.is_none());
}

#[test]
fn a_declared_uuid_that_the_driver_does_not_list_is_lost() {
    let machine = Machine::with_cards(&[]);
    let mut bench = Bench::plain(&machine);
    let device = |id| Device {
        id,
        ..Device::default()
    };
    bench.devices = vec![device(card().uuid), device("npu0".into())];
    bench
        .gpus
        .configure(bench.devices.clone(), Options::default());
    assert_eq!(
        bench.state(0).lost.as_deref(),
        Some("the driver does not list it")
    );
    assert_eq!(bench.state(1).lost, None);
}

#[test]
fn overuse_is_summed_over_processes_and_reported_once() {
    let machine = Machine::with_cards(&[card()]);
    let mut bench = Bench::plain(&machine);
    bench.grant(1, 2, &[0]);
    bench.pids.insert(1, vec![11, 12]);
    let drawing_too = Process {
        role: Role::Both,
        ..computing(11, 7000)
    };
    machine.set_processes(&[drawing_too]);
    bench.until("it is seen", |bench| bench.gpus.used_mib(1) == Some(7000));
    bench.readings(3);
    assert_eq!(bench.gpus.overuses().count(), 0);

    machine.set_processes(&[drawing_too, computing(12, 7000)]);
    bench.until("it is over", |bench| bench.gpus.overuses().count() == 1);
    bench.readings(3);
    bench.events.retain(|event| *event != Event::Sampled);
    let [Event::Overuse(1, overuse)] = &bench.events[..] else {
        panic!("{:?}", bench.events);
    };
    assert_eq!((overuse.used_mib, overuse.limit_mib), (14_000, 11_400));
    assert_eq!(bench.state(0).foreign_mib, 14_000 - 11_400 - 1520);
}

#[test]
fn the_holder_of_a_whole_card_may_fill_it() {
    let machine = Machine::with_cards(&[card()]);
    let mut bench = Bench::plain(&machine);
    bench.grant(1, 1, &[0]);
    bench.pids.insert(1, vec![11]);
    machine.set_processes(&[computing(11, 24_320)]);
    bench.until("it is seen", |bench| bench.gpus.used_mib(1) == Some(24_320));
    bench.readings(3);
    assert_eq!(bench.gpus.overuses().count(), 0);
    assert_eq!(bench.state(0).foreign_mib, 0);
}

#[test]
fn without_a_process_list_a_leases_memory_is_not_charged_again_as_foreign() {
    let mut card = card();
    card.faults.insert(Call::Processes, Fault::NotSupported);
    let machine = Machine::with_cards(&[card]);
    let mut bench = Bench::plain(&machine);
    bench.grant(1, 2, &[0]);
    machine.set_processes(&[computing(11, 11_400 + 1520 + 100)]);
    bench.until("it is seen", |bench| bench.state(0).foreign_mib > 0);
    assert_eq!(bench.state(0).foreign_mib, 100);
    assert_eq!(bench.gpus.used_mib(1), None);
}

#[test]
fn a_second_daemon_gets_the_card_only_when_the_first_is_gone() {
    let card = card();
    let machine = Machine::with_cards(std::slice::from_ref(&card));
    let first = Bench::plain(&machine);
    let mut second = Bench::plain(&machine);
    let pid = std::process::id();
    assert_eq!(lock_holder(&machine.system(), &card.uuid).unwrap().pid, pid);
    assert!(!first.state(0).locked_out && second.state(0).locked_out);
    let reason = second.state(0).lost.clone().unwrap();
    assert!(reason.contains(&format!("daemon (pid {pid},")), "{reason}");

    drop(first);
    second.until("it has the lock", |bench| bench.state(0).lost.is_none());
}
