//! The protocol, byte for byte. `fixtures/v1.txt` never changes. `fixtures/v2.txt` has what version
//! 2 adds, and gains a line for each new field or variant.

use std::fmt::{Debug, Write};

use aliquot_core::{self as core, *};
use aliquot_journal::{Damage, Usage};
use aliquot_sensors::{Level, Reading, Sensor, Source, Status};
use aliquot_wire::{Request, *};
use serde::Serialize;

const DEVICE: DeviceId = DeviceId::new(3).unwrap();
const QUEUE: QueueId = QueueId::new(2).unwrap();
const PARTITION: PartitionId = PartitionId::new(1).unwrap();
const LEASE: LeaseId = LeaseId(17);
const REVISION: Revision = Revision(0x1234);
const LEDGER: LedgerId = LedgerId { origin: 7, term: 8 };
const HOST: HostBoot = HostBoot {
    id: *b"0123456789abcdef",
    unix_ms: 1_800_000_000_000,
};
const REQUEST_ID: RequestId = RequestId {
    session: 0x2_0001,
    sequence: 9,
};
const STATUS: Status = Status {
    reading: Some(Reading::from_millis(91_000)),
    level: Level::Braking,
    silent: false,
};
const WHY: Why = Why {
    reason: Reason::Behind { lease: LEASE },
    ahead: 2,
    reserved: DeviceSet::of(DEVICE),
};
const HOUR: Span = Span::from_secs(3_600);

/// No two fields are equal, so that swapping them shows.
fn lease() -> Lease {
    let request = core::Request {
        partition: PARTITION,
        gpu_mem: 8_192,
        count: 3,
        excluded: DeviceSet::of(DEVICE),
        cpu: 4_000,
        mem: 512,
        priority: -5,
        time: HOUR,
        wait: Span::from_secs(30),
        hold: Hold::Deadline(Span::from_secs(60)),
        ..core::Request::new(UserId(1_000), QUEUE, Amount(12_012_000))
    };
    Lease {
        id: LEASE,
        request,
        state: State::Granted,
        devices: DeviceId::all().take(3).collect(),
        since: Instant(5_000),
        deadline: Instant(65_000),
        serial: 11,
        guest: true,
    }
}

#[derive(Default)]
struct Lines(String);

impl Lines {
    fn bytes(&mut self, name: &str, bytes: &[u8]) {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        writeln!(self.0, "{name} {hex}").unwrap();
    }

    /// Each is named by the words that its `Debug` form begins with.
    fn values<T: Serialize + Debug>(&mut self, kind: &str, values: impl IntoIterator<Item = T>) {
        for value in values {
            let debug = format!("{value:?}");
            let name = debug
                .split([' ', ')', ',', '['])
                .next()
                .unwrap()
                .replace('(', ".");
            self.bytes(
                &format!("{kind}.{}", name.trim_end_matches('.')),
                pack(&value).bytes(),
            );
        }
    }
}

fn pack(value: &impl Serialize) -> Pack<MAX_MESSAGE> {
    let mut pack = Pack::new();
    pack.push(value).unwrap();
    pack
}

fn frames(lines: &mut Lines) {
    let (line, nonce, versions) = (
        &mut [0; MAX_FRAME],
        77,
        Versions {
            oldest: 1,
            newest: 2,
        },
    );
    lines.bytes(
        "frame.Hello",
        Hello { nonce, versions }.encode(line).unwrap(),
    );
    let identity = Identity {
        nonce,
        versions,
        board: Board {
            kind: BoardKind::PICO,
            id: 0xE660,
            release: [0, 1, 2],
            build: *b"build-id",
        },
        boots: 3,
        limits: Limits {
            devices: 64,
            queues: 63,
            levels: 6,
            partitions: 4,
            users: 62,
            leases: 512,
            sensors: 32,
            blob_bytes: 1 << 17,
        },
        session: 0x3_0000,
    };
    lines.bytes("frame.Identity", identity.encode(line).unwrap());
    lines.bytes(
        "frame.Closed",
        Closed { session: Some(5) }.encode(line).unwrap(),
    );
    lines.bytes(
        "frame.Log",
        encode_frame(Channel::Log, &[b"log"], line).unwrap(),
    );
    let call = Call {
        session: 0x3_0000,
        heard: 258,
        sequence: 9,
        now: Instant(5_000),
        request: &[3],
    };
    lines.bytes("frame.Call", call.encode(line).unwrap());
    let report = Report {
        session: 0x3_0000,
        first: 258,
        answered: 9,
        notices: &[7],
        reply: &[0],
    };
    lines.bytes("frame.Report", report.encode(line).unwrap());
}

#[rustfmt::skip]
fn requests(lines: &mut Lines) {
    let lease = LEASE;
    lines.values("request", [
        Edit::Submit(self::lease().request),
        Edit::Release { lease, cause: Cause::HolderGone },
        Edit::Renew { lease, ttl: HOUR },
        Edit::Rebind { lease, hold: Hold::Connection },
        Edit::Entitle { queue: QUEUE, partition: PARTITION, quota: Quota::DEFAULT },
        Edit::AddQueue { parent: QUEUE, identity: 99 },
        Edit::Drain { device: DEVICE, drained: true },
    ].map(Request::Edit));
    let blob = pack(&Part::Blob(b"names"));
    let conditions = pack(&(DEVICE, V1(Condition { health: Health::Lost, foreign_mem: 300 })));
    let readings = pack(&(1_u8, STATUS.reading));
    lines.values("request", [
        Request::Open { silence: Span::from_secs(3) },
        Request::Join(HOST),
        Request::Start,
        Request::Read { config: true },
        Request::More,
        Request::Begin(Purpose::Configure(REVISION)),
        Request::Begin(Purpose::Restore { id: LEDGER, revision: REVISION, host: HOST }),
        Request::Parts(blob.list()),
        Request::Commit,
        Request::Conditions(conditions.list()),
        Request::Readings(readings.list()),
        Request::Why(lease),
        Request::Figures { from: 32 },
        Request::Info,
        Request::History { from: 1 },
        Request::Dump { offset: 4_096 },
        Request::Bootloader,
    ]);
}

#[rustfmt::skip]
fn parts(lines: &mut Lines) {
    lines.values("part", [
        Part::Config(ConfigItem::Settings(Settings { placement: Placement::Spread, policy: Policy::Fair, reservations: true, grace: HOUR, cpu: Some(16_000), mem: None })),
        Part::Config(ConfigItem::Partition(Partition { id: PARTITION, identity: 99, exclusive: true })),
        Part::Config(ConfigItem::Device(Device { identity: 99, whole_only: true, ..Device::new(DEVICE, 24_576) })),
        Part::Config(ConfigItem::Queue(Queue { identity: 99, preemptible: true, max_running: Some(4), ..Queue::new(QUEUE, QueueId::ROOT) })),
        Part::Sensor(Sensor { pause: STATUS.reading, ..Sensor::new(Source::Lm75 { address: 0x48 }, 5) }),
        Part::Blob(b"names"),
        Part::State(Change::Grants { count: 11 }),
    ]);
}

#[rustfmt::skip]
fn events(lines: &mut Lines) {
    let (lease, since, deadline) = (LEASE, Instant(5_000), Instant::NEVER);
    lines.values("event", [
        Change::Admitted(self::lease()),
        Change::Granted { lease, devices: DeviceSet::of(DEVICE), guest: true, since, deadline },
        Change::Ended { lease, cause: Cause::HostRebooted },
        Change::Held { lease, hold: Hold::Connection, deadline },
        Change::Preempted { lease, by: LeaseId(18), deadline },
        Change::Overtime { lease },
        Change::Drained { device: DEVICE, drained: true },
        Change::Entitled { queue: QUEUE, partition: PARTITION, quota: Quota::DEFAULT },
        Change::QueueAdded { queue: QUEUE, parent: QueueId::ROOT, identity: 99 },
        Change::QueueRemoved { queue: QUEUE },
        Change::IdsUsed { through: lease },
    ].map(Event::Ledger));
    lines.values("event", [
        Event::Started { boots: 2, cause: ResetCause::Panic { file_hash: 99, line: 40 } },
        Event::HostBooted(HOST),
        Event::Configured(REVISION),
        Event::Restored { fault: Some(Fault::Record { number: 6 }) },
        Event::Sensor { index: 1, status: STATUS },
        Event::IdsReserved(LeaseId(1_000)),
        Event::Heard,
    ]);
    lines.values("reset", [ResetCause::PowerOn, ResetCause::Software, ResetCause::Watchdog, ResetCause::Fault { pc: 256 }, ResetCause::StackOverflow]);
}

#[rustfmt::skip]
fn replies(lines: &mut Lines) {
    let receipt = Some(Receipt { request: REQUEST_ID, lease: Some(LEASE) });
    let summary = Summary { id: LEDGER, revision: REVISION, receipt, ids_reserved: LeaseId(1_000), next_lease: LeaseId(18), unheard: 40 };
    let flash = Usage { sectors: 256, live_sectors: 3, sectors_opened: 4, records: 41 };
    let stack = Some(Stack { used_bytes: 5_000, size_bytes: 16_384 });
    let info = Info { contents: Contents::Ledger(summary), reset_cause: ResetCause::Watchdog, uptime_ms: 9_000, braking: true, flash, stack, corrupt_frames: 5, failed_writes: 6 };
    let entries = pack(&(40_u64, Entry { at: Instant(5_000), request: Some(REQUEST_ID), event: Event::Heard }));
    let (blob, figures) = (pack(&Part::Blob(b"names")), pack(&Figure::Waiting(LEASE, WHY)));
    lines.values("reply", [
        Reply::Done,
        Reply::Info(info),
        Reply::Parts { parts: blob.list(), complete: true },
        Reply::Why(Some(WHY)),
        Reply::Figures { figures: figures.list(), next: None },
        Reply::History { entries: entries.list(), next: Some(41) },
        Reply::Flash(b"flash"),
        Reply::Filled { byte: 0xFF, length: 4_096 },
    ]);
    lines.values("reply", [
        Rejection::Refused(Refusal::Full(Limit::Leases)),
        Rejection::Config(ConfigError::DeviceInUse(DEVICE)),
        Rejection::Storage, Rejection::TooLarge, Rejection::Braking, Rejection::Unsupported, Rejection::OutOfOrder,
    ].map(Reply::Rejected));
    let gap = Fault::Journal(Damage::Gap { number: 6, offset: 4_160 });
    lines.values("contents", [Contents::Blank, Contents::Damaged(gap), Contents::Newer { version: 2 }, Contents::Unreadable]);
    let amounts = |gpu| Resources { gpu, gpu_mem: 20, cpu: 30, mem: 40 };
    lines.values("figure", [
        Figure::Sensor(1, STATUS),
        Figure::Device(DEVICE, DeviceFigures { condition: Condition::default(), drained: true, gpu_free: Amount(6), gpu_mem_free: 7, leases: 8, reserved_for: Some(LEASE) }),
        Figure::Queue(QUEUE, PARTITION, QueueFigures { guarantee: amounts(1), limit: amounts(2), weight: Weight(3), fair_share: amounts(4), allocated: amounts(5), reserved: amounts(6), pending: amounts(7).map(u64::from), available: amounts(8), running: 9, waiting: 10 }),
    ]);
}

#[test]
fn version_1_is_pinned() {
    let mut lines = Lines::default();
    for add in [frames, requests, parts, events, replies] {
        add(&mut lines);
    }
    assert!(
        lines.0 == include_str!("fixtures/v1.txt"),
        "the bytes are now:\n{}",
        lines.0
    );
}

#[test]
fn version_2_is_pinned() {
    let mut lines = Lines::default();
    let mut add = |name, value: Pack<MAX_MESSAGE>, fields: Fields| {
        let mut encoded = Pack::<MAX_MESSAGE>::new();
        (encoded.extend_with_fields(&[value.bytes()], &fields, Features::OURS)).unwrap();
        assert_eq!(Fields::split(encoded.bytes()), Ok((fields, value.bytes())));
        lines.bytes(name, encoded.bytes());
    };
    add("request.Echo", pack(&Request::Echo(b"ab")), Fields::NONE);
    add("reply.Echo", pack(&Reply::Echo(b"ab")), Fields::NONE);
    for (name, probe) in [
        ("request.Probe.Erase", Probe::Erase),
        ("request.Probe.Sensor", Probe::Sensor(3)),
        ("request.Probe.Brake", Probe::Brake { ms: 5_000 }),
        ("request.Probe.Restart", Probe::Restart),
    ] {
        add(name, pack(&Request::Probe(probe)), Fields::NONE);
    }
    let sensor = Sensor::new(Source::Lm75 { address: 0x48 }, 1);
    add(
        "reply.Sensor",
        pack(&Reply::Sensor(sensor, STATUS)),
        Fields::NONE,
    );
    let (features, silence) = (Some(Features::NUMBERED_EVENTS), Span::from_secs(3));
    let open = pack(&Request::Open { silence });
    add(
        "request.Open",
        open,
        Fields {
            features,
            ..Fields::NONE
        },
    );
    let (record, index, status) = (Some(300), 1, STATUS);
    let sensor = pack(&Event::Sensor { index, status });
    add(
        "event.Sensor",
        sensor,
        Fields {
            record,
            ..Fields::NONE
        },
    );
    let (settings, mut options) = (Settings::default(), aliquot_core::Options::default());
    (options.strict_reservations, options.half_life) = (true, Span::from_secs(7 * 86_400));
    let part = Part::Config(ConfigItem::Settings(settings));
    let fields = Fields::of_part(&part, &options);
    add("part.Config.Settings", pack(&part), fields);
    let (identity, user, average) = (7, UserId(1000), Amount(12_345_678));
    for (name, past) in [
        ("part.Past.Until", core::Past::Until(Instant(5_000))),
        ("part.Past.Queue", core::Past::Queue { identity, average }),
        ("part.Past.User", core::Past::User { user, average }),
    ] {
        add(name, pack(&Part::Past(past)), Fields::NONE);
    }
    let update = Edit::Update {
        lease: LeaseId(17),
        priority: Some(-2),
        time: Some(Span::from_secs(60)),
        queue: Some(QUEUE),
    };
    add(
        "request.Edit.Update",
        pack(&Request::Edit(update)),
        Fields::NONE,
    );
    add(
        "event.Updated",
        pack(&Event::Updated(lease())),
        Fields::NONE,
    );
    add(
        "event.StillRunning",
        pack(&Event::StillRunning),
        Fields::NONE,
    );
    let mut options = aliquot_core::Options::default();
    (options.power_budget_mw, options.device_power_mw[3]) = (Some(700_000), 300_000);
    let device = ConfigItem::Device(Device::new(DEVICE, 24_576));
    for (name, item) in [
        ("part.Config.Settings.power", ConfigItem::Settings(settings)),
        ("part.Config.Device.power", device),
    ] {
        let part = Part::Config(item);
        add(name, pack(&part), Fields::of_part(&part, &options));
    }
    let submit = Request::Edit(Edit::Submit(lease().request));
    add(
        "request.Edit.Submit.power",
        pack(&submit),
        Fields::with_power(40_000),
    );
    for (name, value) in [
        (
            "request.Edit.Budget",
            pack(&Request::Edit(Edit::Budget(Some(45_000)))),
        ),
        ("event.Budget", pack(&Event::Budget(None))),
        ("part.Budget", pack(&Part::Budget(45_000))),
        ("figure.Unclaimed", pack(&Figure::Unclaimed(12_000))),
    ] {
        add(name, value, Fields::NONE);
    }
    let (reading, queue) = (Reading::from_millis(85_000), QueueId::new(2).unwrap());
    options.critical[queue.index()] = true;
    let sensor = Sensor {
        shed: Some(reading),
        ..Sensor::new(Source::HostTemperature, 1)
    };
    for (name, part) in [
        (
            "part.Config.Queue.critical",
            Part::Config(ConfigItem::Queue(Queue::new(queue, QueueId::ROOT))),
        ),
        ("part.Sensor.shed", Part::Sensor(sensor)),
    ] {
        add(name, pack(&part), Fields::of_part(&part, &options));
    }
    let shed = aliquot_wire::Shed {
        lease: lease().id,
        deadline: Instant(40_000),
        sensor: 3,
        reading,
    };
    add("event.Shed", pack(&Event::Shed(shed)), Fields::NONE);
    add(
        "figure.HeldBack",
        pack(&Figure::HeldBack(3, 30_000)),
        Fields::NONE,
    );
    for (name, bytes) in vigil(reading) {
        add(name, bytes, Fields::NONE);
    }
    assert!(
        lines.0 == include_str!("fixtures/v2.txt"),
        "the bytes are now:\n{}",
        lines.0
    );
}

/// What came with [`Features::VIGIL`].
fn vigil(reading: Reading) -> Vec<(&'static str, Pack<MAX_MESSAGE>)> {
    use aliquot_sensors::{Button, Curve, Fan, FanStatus, Fitting, Watchdog};
    use aliquot_wire::{Bite, Crash, Presence, Sample};

    let fan = Fitting::Fan(Fan {
        sensors: 5,
        devices: 6,
        curve: Curve::new(&[(40, 30), (75, 100)]),
    });
    let watchdog = Fitting::Watchdog(Watchdog {
        timeout_ms: 60_000,
        boot_ms: 600_000,
        tries: 3,
        button: Button::Power,
    });
    let status = FanStatus {
        percent: 40,
        rpm: 1_200,
        stalled: true,
    };
    let sample = Sample {
        at: Instant(40_000),
        hottest: Some((3, reading)),
        power_mw: Some((212_000, 260_000)),
    };
    let (energy_mj, unix_ms, presses) = (9_000_000, 1_800_000_000_000, 2);
    let logbook = Part::Logbook {
        energy_mj,
        presses,
        is_in_flight: true,
    };
    let pressed = Bite::Pressed {
        attempt: 2,
        silent_ms: 61_000,
        sample,
    };
    let crash = Crash {
        running: 9,
        leases: [LeaseId(u64::MAX); 8],
    };
    let is_armed = true;
    vec![
        (
            "request.Presence",
            pack(&Request::Presence(Presence::Leaving)),
        ),
        ("part.Fan", pack(&Part::Fitting(fan))),
        ("part.Watchdog", pack(&Part::Fitting(watchdog))),
        ("part.Sample", pack(&Part::Sample(sample))),
        ("part.Logbook", pack(&logbook)),
        ("event.Fan", pack(&Event::Fan { index: 1, status })),
        ("event.Pressed", pack(&Event::Watchdog(pressed))),
        ("event.Forgave", pack(&Event::Watchdog(Bite::Forgave))),
        ("event.Sampled", pack(&Event::Sampled { sample, energy_mj })),
        ("event.HostLeft", pack(&Event::HostLeft)),
        ("event.HostCrashed", pack(&Event::HostCrashed(crash))),
        ("event.Recalled", pack(&Event::Recalled { unix_ms, sample })),
        ("figure.Fan", pack(&Figure::Fan(1, status))),
        (
            "figure.Watchdog",
            pack(&Figure::Watchdog { is_armed, presses }),
        ),
    ]
}

#[test]
fn the_largest_values_fit_their_buffers() {
    let (long, late, most) = (
        Span::from_secs(u32::MAX / 4),
        Instant(u64::MAX - 1),
        u32::MAX,
    );
    let request = core::Request {
        gpu_mem: most,
        excluded: !DeviceSet::EMPTY,
        cpu: most,
        mem: most,
        priority: i16::MIN,
        time: long,
        wait: long,
        hold: Hold::Deadline(long),
        ..core::Request::new(UserId(most), QUEUE, Amount(most))
    };
    let lease = Lease {
        id: LeaseId(u64::MAX),
        request,
        devices: !DeviceSet::EMPTY,
        since: late,
        deadline: late,
        serial: most,
        ..lease()
    };
    let (admitted, fields) = (
        Event::Ledger(Change::Admitted(lease)),
        Fields::with_power(most),
    );
    let mut notice = Pack::<MAX_EVENT>::new();
    assert_eq!(
        notice.push_with_fields(&admitted, &fields, Features::OURS),
        Ok(())
    );

    let shares = Shares::splat(Share::Absolute(most));
    let queue = Queue {
        identity: most,
        weight: Some(Weight(most)),
        quotas: [Quota {
            capacity: shares,
            limit: shares,
        }; PartitionId::COUNT],
        user_limit: shares,
        max_running: Some(u16::MAX),
        max_time: long,
        idle_time: long,
        ..Queue::new(QUEUE, QueueId::ROOT)
    };
    assert!(pack(&Part::Config(ConfigItem::Queue(queue))).bytes().len() <= MAX_LIST);
    assert!(pack(&Part::Blob(&[0; MAX_BLOB_PIECE])).bytes().len() <= MAX_LIST);
    let (entries, next) = (List::new(&[0; MAX_LIST]), Some(u64::MAX));
    pack(&Reply::History { entries, next });
}
