//! One story for each thing that can happen to a link, a board or a daemon.

use aliquot_arbiter::Light;
use aliquot_builtin::Dump;
use aliquot_core::{Cause, Hold, Lease, LeaseId, Reason, Refusal, Span, State};
use aliquot_faults::{Board, Client, Noise, Rig, configuration, device, request};
use aliquot_journal::{Fault, Journal, MockFlash};
use aliquot_link::{Answer, Command, Edit, Event, Failure, Link, Memory, Rejection, Trouble};
use aliquot_wire::{
    self as wire, BoardKind, Channel, Contents, Deframer, Identity, MAX_FRAME, ResetCause, Versions,
};

/// One device, on which two halves run and two thirds wait.
fn busy() -> (Rig, Vec<Lease>) {
    let mut rig = Rig::configured(configuration(1, 1));
    let leases = ["1/2", "1/2", "1/3", "1/3"].map(|gpu| rig.submit(request(1, gpu)));
    rig.wait(500);
    rig.events.clear();
    (rig, leases.to_vec())
}

fn leases_of(rig: &Rig) -> Vec<Lease> {
    let mut leases: Vec<_> = rig.board.ledger().unwrap().leases().copied().collect();
    leases.sort_by_key(|lease| lease.id);
    leases
}

fn blank_board(id: u64) -> Board {
    Board::new(BoardKind::PICO, id, MockFlash::new(256))
}

fn wait_for_trouble(rig: &mut Rig) -> Trouble {
    rig.wait_for(|event| match event {
        Event::Trouble(trouble) => Some(*trouble),
        _ => None,
    })
}

fn no_lease_was_touched(rig: &Rig) -> bool {
    let touches = |event: &Event| matches!(event, Event::Lease(_) | Event::Ended { .. });
    !rig.events.iter().any(touches)
}

#[test]
fn leases_and_their_order_survive_restarts_of_the_daemon_the_board_and_both() {
    let (mut rig, leases) = busy();
    for (daemon, board) in [(true, false), (false, true), (true, true)] {
        if board {
            rig.reset_board();
        }
        if daemon {
            rig.start_daemon(rig.link.memory(), leases.clone());
        }
        rig.wait_until_ready();
        assert_eq!(leases_of(&rig), leases);
    }
    assert!(no_lease_was_touched(&rig));
    rig.release(leases[0].id);
    assert_eq!(rig.lease(leases[2].id).unwrap().state, State::Granted);
    assert_eq!(rig.lease(leases[3].id).unwrap().state, State::Waiting);
}

#[test]
fn the_link_is_back_within_half_a_second_of_a_board_whose_first_frame_is_lost() {
    let (mut rig, _) = busy();
    rig.board.cut_power();
    rig.wait(60_000);
    assert_eq!(rig.events, [Event::Lost]);
    rig.up.noise = Noise::UNPLUGGED;
    rig.board.boot(rig.now_ms);
    let returned_ms = rig.now_ms;
    rig.wait(1);
    rig.up.noise = Noise::default();
    rig.wait_until_ready();
    assert!(rig.now_ms - returned_ms < 500);
}

#[test]
fn a_request_whose_reply_is_lost_in_a_reset_takes_effect_once() {
    let mut rig = Rig::configured(configuration(1, 1));
    rig.up.noise = Noise::UNPLUGGED;
    let ticket = rig.link.call(Edit::Submit(request(1, "1/4")));
    rig.wait(2_000);
    let [lease] = leases_of(&rig)[..] else {
        panic!("the repeats made more leases");
    };
    rig.reset_board();
    rig.up.noise = Noise::default();
    rig.wait(1_000);
    let answer = Answer::Lease { lease, why: None };
    assert_eq!(rig.events.last(), Some(&Event::Done(ticket, Ok(answer))));
    assert_eq!(leases_of(&rig), [lease]);
}

#[test]
fn a_lease_that_was_never_handed_over_is_released_and_dead_jobs_go_before_any_grant() {
    let (mut rig, leases) = busy();
    rig.start_daemon(rig.link.memory(), leases[1..].to_vec());
    let (lease, cause) = (leases[2].id, Cause::HolderGone);
    rig.link.call(Edit::Release { lease, cause });
    rig.wait_until_ready();
    let states: Vec<_> = leases_of(&rig).iter().map(|it| (it.id, it.state)).collect();
    assert_eq!(states, [1, 3].map(|at| (leases[at].id, State::Granted)));
    let (lease, cause) = (leases[2], Some(cause));
    assert!(
        rig.events.contains(&Event::Ended { lease, cause }),
        "it was never granted"
    );
}

#[test]
fn a_lease_whose_record_may_be_damaged_is_kept_and_told() {
    let (mut rig, leases) = busy();
    rig.start_daemon(rig.link.memory(), [leases[1]]);
    rig.link.keep_unknown_through(leases[2].id);
    rig.wait_until_ready();
    assert_eq!(leases_of(&rig), leases[..3]);
    assert_eq!(rig.events, [0, 2].map(|at| Event::Lease(leases[at])));
}

#[test]
fn strict_reservations_outlive_a_reset_a_lost_memory_and_a_move_to_another_board() {
    let mut strict = configuration(1, 1);
    strict.options.strict_reservations = true;
    let mut rig = Rig::configured(strict.clone());
    rig.reset_board();
    rig.start_daemon(Memory::default(), []);
    rig.wait_until_ready();
    assert!(rig.link.is_in_force(&strict));

    let memory = rig.link.memory();
    rig.swap_board(blank_board(1));
    rig.start_daemon(memory, []);
    assert_eq!(wait_for_trouble(&mut rig), Trouble::Blank);
    rig.link.take_over();
    rig.wait_until_ready();
    assert_eq!(rig.board.ledger().unwrap().options(), strict.options);

    rig.call(configuration(1, 1));
    assert!(!rig.link.is_in_force(&strict));
    assert_eq!(rig.board.ledger().unwrap().options(), Default::default());
}

#[test]
fn a_home_that_has_lost_its_memory_ends_no_lease() {
    let (mut rig, leases) = busy();
    let origin = rig.link.ledger_origin();
    assert!(origin.is_some());
    rig.start_daemon(rig.link.memory(), leases.clone());
    assert_eq!(rig.link.ledger_origin(), origin);

    rig.start_daemon(Memory::default(), leases.clone());
    assert_eq!(rig.link.ledger_origin(), None);
    rig.wait_until_ready();
    rig.reset_board();
    rig.wait_until_ready();
    assert_eq!(leases_of(&rig), leases);
    assert!(no_lease_was_touched(&rig));
    assert_eq!(rig.link.ledger_origin(), origin);
    assert_eq!(rig.link.blob(), configuration(1, 1).blob);
}

#[test]
fn a_home_that_has_lost_its_memory_and_its_arbiter_uses_no_known_id_again() {
    let (mut rig, leases) = busy();
    rig.swap_board(blank_board(1));
    rig.start_daemon(Memory::default(), [leases[1]]);
    rig.link.keep_unknown_through(leases[3].id);
    rig.call(configuration(1, 1));
    assert!(rig.submit(request(1, "1/2")).id > leases[3].id);
}

#[test]
fn a_silent_host_stops_grants_and_frees_nothing() {
    let mut rig = Rig::configured(configuration(2, 1));
    let job = rig.submit(request(1, "1"));
    let mut brief = request(1, "1");
    brief.hold = Hold::Deadline(Span::from_secs(10));
    let brief = rig.submit(brief);
    let waiter = rig.submit(request(1, "1"));
    rig.set_noise(Noise::UNPLUGGED);
    rig.wait(3_600_000);
    assert_eq!(leases_of(&rig), [job, waiter]);
    assert_eq!(rig.board.light(), Some(Light::NoHost));

    rig.set_noise(Noise::default());
    rig.wait_until_ready();
    let (lease, cause) = (brief, Some(Cause::Expired));
    assert!(rig.events.contains(&Event::Ended { lease, cause }));
    assert_eq!(rig.lease(waiter.id).unwrap().state, State::Granted);
}

#[test]
fn a_reboot_of_the_host_ends_each_lease_with_an_event_and_keeps_the_rules() {
    let (mut rig, leases) = busy();
    let (device, drained) = (device(0), true);
    rig.call(Edit::Drain { device, drained });
    rig.reboot_host();
    rig.start_daemon(rig.link.memory(), []);
    rig.wait_until_ready();
    assert_eq!(leases_of(&rig), []);
    assert!(rig.survey().devices[&device].drained);

    let dump = aliquot_builtin::Dump::read(rig.board.flash().bytes());
    for Lease { id: lease, .. } in leases {
        let cause = Cause::HostRebooted;
        let ended = wire::Event::Ledger(aliquot_core::Change::Ended { lease, cause });
        assert!(dump.events.iter().any(|past| past.event == ended));
    }
}

#[test]
fn the_cause_of_a_reset_is_kept_and_told_once() {
    let (mut rig, leases) = busy();
    let cause = ResetCause::Watchdog;
    rig.board.start.cause = cause;
    rig.reset_board();
    rig.wait(1_000);
    rig.start_daemon(rig.link.memory(), leases);
    rig.wait_until_ready();
    assert_eq!(rig.link.info().unwrap().reset_cause, cause);
    let started = wire::Event::Started { boots: 2, cause };
    let told = |it: &&Event| matches!(it, Event::Board { event, .. } if *event == started);
    assert_eq!(rig.events.iter().filter(told).count(), 1);
}

#[test]
fn damage_is_kept_and_grants_nothing_until_the_host_restores_the_ledger() {
    let (mut rig, leases) = busy();
    let (memory, names) = (rig.link.memory(), rig.link.blob().to_vec());
    rig.daemon_runs = false;
    rig.board.cut_power();
    let image = rig.board.flash().bytes().to_vec();
    let place = image.windows(names.len()).position(|it| it == names);
    rig.board.flash().flip(place.unwrap(), 1);
    let evidence = rig.board.flash().bytes().to_vec();
    rig.board.boot(rig.now_ms);
    rig.wait(10_000);
    assert_eq!(rig.board.light(), Some(Light::Damaged));
    assert!(rig.board.flash().bytes() == evidence);

    rig.start_daemon(memory, leases.clone());
    rig.wait_until_ready();
    assert_eq!(leases_of(&rig), leases);
    assert!(no_lease_was_touched(&rig));
    assert!(rig.events.iter().any(|it| matches!(
        it,
        Event::Board {
            event: wire::Event::Restored { fault: Some(_) },
            ..
        }
    )));
    let sector = place.unwrap() / 4096 * 4096..place.unwrap() / 4096 * 4096 + 4096;
    assert!(rig.board.flash().bytes()[sector.clone()] == evidence[sector]);
    assert!(rig.submit(request(1, "1/8")).id > leases[3].id);
}

/// A frame that is still on its way must never find its session again.
#[test]
fn sessions_are_not_repeated_when_the_count_of_starts_is_lost() {
    let mut rig = Rig::configured(configuration(1, 1));
    let mut sessions = std::collections::BTreeSet::new();
    for _ in 0..3 {
        rig.reset_board();
        rig.wait_until_ready();
        assert!(sessions.insert(rig.link.identity().unwrap().session));
        rig.swap_board(blank_board(1));
        rig.link.take_over();
        rig.wait_until_ready();
    }
}

#[test]
fn a_board_that_has_gone_back_in_time_is_restored_too() {
    let mut rig = Rig::configured(configuration(1, 1));
    let first = rig.submit(request(1, "1/2"));
    let old_image = MockFlash::from_bytes(rig.board.flash().bytes().to_vec());
    let second = rig.submit(request(1, "1/2"));
    rig.swap_board(Board::new(BoardKind::PICO, 1, old_image));
    rig.wait_until_ready();
    assert_eq!(leases_of(&rig), [first, second]);
}

#[test]
fn another_board_is_left_alone_until_the_host_is_told_to_move() {
    let (mut rig, leases) = busy();
    let first_board = rig.swap_board(blank_board(2));
    assert_eq!(wait_for_trouble(&mut rig), Trouble::Blank);
    rig.wait(10_000);
    assert_eq!(rig.board.flash().bytes_written(), 0);
    assert!(matches!(rig.call(Command::Info), Answer::Info(it) if it.contents == Contents::Blank));

    let mut other_home = Rig::new(blank_board(3), 9);
    other_home.wait_until_ready();
    other_home.board.halt();
    rig.swap_board(other_home.board);
    assert_eq!(wait_for_trouble(&mut rig), Trouble::Foreign);
    rig.link.take_over();
    rig.wait_until_ready();
    assert_eq!(leases_of(&rig), leases);

    rig.release(leases[3].id);
    rig.events.clear();
    rig.swap_board(first_board);
    assert_eq!(wait_for_trouble(&mut rig), Trouble::Superseded);
    rig.link.take_over();
    rig.wait_until_ready();
    assert_eq!(leases_of(&rig), leases[..3]);
    assert!(no_lease_was_touched(&rig));
}

#[test]
fn flash_of_a_newer_format_is_never_written() {
    let (mut flash, mut journal) = (MockFlash::new(16), Journal::new());
    journal.mount(&mut flash).unwrap();
    journal.begin_snapshot().unwrap();
    journal.append_part(&mut flash, &[0, 3]).unwrap();
    journal.commit_snapshot(&mut flash).unwrap();
    let operations = flash.operations();

    let mut rig = Rig::new(Board::new(BoardKind::PICO, 1, flash), 0);
    assert_eq!(wait_for_trouble(&mut rig), Trouble::NewerFlash(3));
    rig.link.take_over();
    rig.wait(10_000);
    assert_eq!(rig.board.flash().operations(), operations);
    rig.call(Command::Bootloader);
    assert!(rig.board.in_bootloader, "the firmware can still be updated");
}

#[test]
fn different_versions_say_which_end_to_update() {
    let identity = *Rig::configured(configuration(1, 1))
        .link
        .identity()
        .unwrap();
    for (version, advice) in [
        (0, "update the firmware"),
        (3, "update aliquot on the host"),
    ] {
        let mut link: Link = Rig::new(blank_board(1), 0).link;
        let mut deframer = Deframer::new();
        deframer.push(link.poll_transmit(0).unwrap());
        let frame = deframer.take().unwrap().unwrap();
        assert_eq!(frame.channel, Channel::Hello);
        let wire::Hello { nonce, .. } = frame.message().unwrap();
        let (oldest, newest) = (version, version);
        let versions = Versions { oldest, newest };
        let identity = Identity {
            nonce,
            versions,
            ..identity
        };
        link.handle_bytes(identity.encode(&mut [0; MAX_FRAME]).unwrap(), 1);
        assert!(link.trouble().unwrap().to_string().ends_with(advice));
    }
}

#[test]
fn the_hosts_copy_has_the_new_sums_as_soon_as_a_device_has_grown() {
    let (mut rig, leases) = busy();
    let mut grown = configuration(1, 1);
    grown.config.devices[0].gpu_mem *= 2;
    rig.call(grown);
    let need = rig.link.ledger().need(leases[0].id);
    assert_eq!(need.map(|need| need.gpu_mem), Some(24_576));
}

#[test]
fn a_failed_write_fails_its_request_and_changes_nothing() {
    let (mut rig, leases) = busy();
    let failed = Err(Failure::Rejected(Rejection::Storage));
    rig.board.flash().fail_after(0, Fault::Error);
    assert_eq!(rig.try_call(Edit::Submit(request(1, "1/8"))), failed);

    let mut larger = configuration(2, 2);
    larger.blob = vec![7; 2_000];
    rig.wait(2_000);
    let mut failures = 0;
    for write in 0..20 {
        let mut rig = rig.clone();
        rig.board.flash().fail_after(write, Fault::Error);
        // The failure of an erase ahead of need, or of the entry after the commit, is nobody's.
        if rig.try_call(larger.clone()) == failed {
            failures += 1;
            rig.wait_until_ready();
            assert_eq!(rig.board.ledger().unwrap().config().devices.len(), 1);
            assert_eq!(leases_of(&rig), leases);
            rig.call(larger.clone());
        }
        assert_eq!(rig.link.blob(), larger.blob);
    }
    assert!(failures >= 10);
}

#[test]
fn a_configuration_that_is_refused_writes_nothing() {
    let (mut rig, _) = busy();
    let written = rig.board.flash().bytes_written();
    let in_use = Rejection::Config(aliquot_core::ConfigError::DeviceInUse(device(0)));
    assert_eq!(rig.try_call(configuration(0, 1)), Err(in_use.into()));
    let mut huge = configuration(1, 1);
    huge.blob = vec![0; wire::MAX_BLOB + 1];
    assert_eq!(rig.try_call(huge), Err(Rejection::TooLarge.into()));
    assert_eq!(rig.board.flash().bytes_written(), written);
    assert_eq!(rig.events, []);
}

#[test]
fn a_request_that_will_not_wait_gets_its_reason_and_leaves_nothing() {
    let (mut rig, leases) = busy();
    let mut hasty = request(1, "1/2");
    hasty.wait = Span::ZERO;
    assert!(matches!(
        rig.try_call(Edit::Submit(hasty)),
        Err(Failure::Rejected(Rejection::Refused(Refusal::NoRoom(
            Reason::Gap { .. }
        ))))
    ));
    assert_eq!((leases_of(&rig), &rig.events[..]), (leases, &[][..]));
}

#[test]
fn full_tables_are_read_stored_and_moved_whole() {
    let mut full = configuration(64, 64);
    full.blob = (0..wire::MAX_BLOB).map(|at| (at % 251) as u8).collect();
    let mut rig = Rig::configured(full.clone());
    let ids: Vec<LeaseId> = (0..512)
        .map(|at| rig.submit(request(1 + at % 64, "1/4")).id)
        .collect();
    let too_many = Rejection::Refused(Refusal::Full(aliquot_core::Limit::Leases));
    assert_eq!(
        rig.try_call(Edit::Submit(request(1, "1/4"))),
        Err(too_many.into())
    );
    let survey = rig.survey();
    assert_eq!((survey.devices.len(), survey.queues.len()), (64, 65));
    assert!(survey.waiting.keys().eq(&ids[256..]));

    let leases = leases_of(&rig);
    rig.swap_board(blank_board(2));
    rig.link.take_over();
    rig.wait_until_ready();
    rig.reset_board();
    rig.start_daemon(Default::default(), []);
    rig.wait_until_ready();
    assert_eq!(leases_of(&rig), leases);
    assert!(rig.link.blob() == full.blob);
}

#[test]
fn a_late_greeting_to_a_blank_board_that_has_restarted_does_not_hang_the_link() {
    let mut rig = Rig::new(blank_board(1), 0);
    rig.down.tap = Some(Vec::new());
    while rig.link.counters().requests < 3 {
        rig.tick(u64::MAX);
    }
    let greeting = rig.down.tap.take().unwrap().remove(0);
    rig.reset_board();
    rig.set_noise(Noise::UNPLUGGED);
    rig.board.receive(&greeting, rig.now_ms);
    rig.wait(10);
    rig.set_noise(Noise::default());
    rig.wait_until_ready();
    assert_eq!(rig.link.counters().sessions, 2);
}

#[test]
fn a_copy_that_was_written_and_never_confirmed_is_not_taken_for_the_ledger_later() {
    let (mut rig, _) = busy();
    let first = rig.swap_board(blank_board(2));
    assert_eq!(wait_for_trouble(&mut rig), Trouble::Blank);
    rig.link.take_over();
    let is_written =
        |flash: &MockFlash| matches!(Dump::read(flash.bytes()).contents, Contents::Ledger(_));
    while !is_written(rig.board.flash()) {
        rig.tick(u64::MAX);
    }
    let second = rig.swap_board(first);
    rig.wait_until_ready();
    let (device, drained) = (device(0), true);
    rig.call(Edit::Drain { device, drained });

    rig.swap_board(second);
    assert_eq!(wait_for_trouble(&mut rig), Trouble::Superseded);
}
