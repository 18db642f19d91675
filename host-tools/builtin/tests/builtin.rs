//! A link and the built-in arbiter on a real file, as a daemon uses them.

use std::path::Path;

use aliquot_builtin::{Builtin, Dump};
use aliquot_core::{
    Amount, Cause, Config, ConfigItem, Device, DeviceId, Lease, LeaseId, Queue, QueueId, Request,
    State, UserId,
};
use aliquot_link::wire::{Contents, Event as Stored};
use aliquot_link::{Answer, Command, Configuration, Edit, Event, Host, HostBoot, Link, Memory};

const QUEUE: QueueId = QueueId::new(1).unwrap();

struct Daemon {
    link: Link,
    builtin: Builtin,
    events: Vec<Event>,
}

impl Daemon {
    fn start(journal: &Path, boot: u8, memory: Memory, leases: &[Lease]) -> Self {
        let (id, unix_ms) = ([boot; 16], u64::from(boot) * 1_000_000);
        let (boot, seed) = (HostBoot { id, unix_ms }, boot.into());
        let mut link = Link::new(
            Host { boot, seed },
            memory,
            leases.iter().map(|&it| it.into()),
        );
        let mut builtin = Builtin::open(journal, &id, 0).unwrap();
        link.connect(0);
        assert_eq!(
            builtin.exchange(&mut link, 0),
            None,
            "an idle daemon sleeps"
        );
        assert!(link.is_ready());
        let events = std::iter::from_fn(|| link.poll_event()).collect();
        Self {
            link,
            builtin,
            events,
        }
    }

    fn call(&mut self, command: impl Into<Command>) -> Answer {
        let ticket = self.link.call(command);
        self.builtin.exchange(&mut self.link, 5);
        self.events = std::iter::from_fn(|| self.link.poll_event()).collect();
        let answer = self.events.iter().find_map(|event| match event {
            Event::Done(done, answer) if *done == ticket => Some(answer.clone()),
            _ => None,
        });
        answer.expect("an answer").expect("no failure")
    }

    fn submit(&mut self, gpu: &str) -> Lease {
        let gpu: Amount = gpu.parse().unwrap();
        match self.call(Edit::Submit(Request::new(UserId(1000), QUEUE, gpu))) {
            Answer::Lease { lease, .. } => lease,
            other => panic!("{other:?}"),
        }
    }
}

fn one_device() -> Configuration {
    let mut config = Box::<Config>::default();
    let device = Device::new(DeviceId::new(0).unwrap(), 24_576);
    config.push(ConfigItem::Device(device)).unwrap();
    let queue = Queue::new(QUEUE, QueueId::ROOT);
    config.push(ConfigItem::Queue(queue)).unwrap();
    let blob = (0..5_000_u32).map(|at| at as u8).collect();
    Configuration {
        config,
        blob,
        ..Configuration::default()
    }
}

#[test]
fn leases_outlive_the_daemon_but_not_the_boot() {
    let folder = tempfile::tempdir().unwrap();
    let journal = folder.path().join("journal");
    let mut daemon = Daemon::start(&journal, 1, Memory::default(), &[]);
    daemon.call(one_device());
    let (first, second) = (daemon.submit("2/3"), daemon.submit("1/2"));
    assert_eq!((first.id, first.state), (LeaseId(1), State::Granted));
    assert_eq!(second.state, State::Waiting);
    let memory = daemon.link.memory();
    drop(daemon);

    let mut daemon = Daemon::start(&journal, 1, memory.clone(), &[first, second]);
    assert_eq!(daemon.events, [Event::Ready]);
    let (lease, cause) = (first.id, Cause::Released);
    daemon.call(Edit::Release { lease, cause });
    assert!(matches!(daemon.events[..],
        [Event::Ended { .. }, Event::Lease(next), Event::Done(..)] if next.state == State::Granted));
    drop(daemon);

    let mut daemon = Daemon::start(&journal, 2, memory, &[second]);
    let (lease, cause) = (second, Some(Cause::HostRebooted));
    assert_eq!(daemon.events[0], Event::Ended { lease, cause });
    assert_eq!(daemon.link.ledger().leases().count(), 0);
    assert_eq!(daemon.submit("1").id, LeaseId(1001));
}

#[test]
fn a_new_home_reads_the_configuration_from_the_arbiter() {
    let folder = tempfile::tempdir().unwrap();
    let journal = folder.path().join("journal");
    Daemon::start(&journal, 1, Memory::default(), &[]).call(one_device());

    let daemon = Daemon::start(&journal, 1, Memory::default(), &[]);
    assert_eq!(daemon.link.blob(), one_device().blob);
    assert_eq!(daemon.link.ledger().config(), &*one_device().config);
}

#[test]
fn a_dump_is_read_with_no_arbiter() {
    let folder = tempfile::tempdir().unwrap();
    let journal = folder.path().join("journal");
    let mut daemon = Daemon::start(&journal, 1, Memory::default(), &[]);
    daemon.call(one_device());
    let lease = daemon.submit("1/3");
    let (offset, length) = (0, u32::MAX);
    let Answer::Flash(image) = daemon.call(Command::Dump { offset, length }) else {
        panic!("no flash");
    };
    assert_eq!(image, std::fs::read(&journal).unwrap());

    let dump = Dump::read(&image);
    assert!(matches!(dump.contents, Contents::Ledger(_)));
    assert_eq!(dump.ledger.lease(lease.id), Some(&lease));
    assert_eq!(dump.blob, one_device().blob);
    let last = dump.events.last().unwrap();
    assert_eq!(
        last.event,
        Stored::Ledger(aliquot_core::Change::Admitted(lease))
    );
    assert_eq!(last.unix_ms, Some(1_000_005));
    assert!(matches!(
        Dump::read(&[7; 1 << 20]).contents,
        Contents::Damaged(_)
    ));
}
