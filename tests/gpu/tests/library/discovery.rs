use aliquot_gpu::{Driver, Kind, discover};
use aliquot_gpu_tests::*;

#[test]
fn a_card_is_sized_without_the_drivers_share_and_a_reserve() {
    let card = card();
    let found = discover(&Machine::with_cards(&[card.clone(), self::card()]).system());
    assert_eq!(found.nvidia, Driver::Working(Some("580.0.0".into())));
    assert_eq!((found.gpus.len(), found.problems().len()), (2, 0));
    let gpu = &found.gpus[0];
    assert_eq!((&gpu.id, &*gpu.name), (&card.uuid, "NVIDIA L4"));
    assert_eq!(gpu.usable_mib(None), Some(USABLE_MIB as u32));
    assert_eq!(gpu.usable_mib(Some(320)), Some(24_000));
    assert_eq!(gpu.usable_mib(Some(30_000)), None);
    assert_eq!(gpu.reading.temperature_mc, Some(40_000));
    assert_eq!(gpu.reading.power_mw, Some(30_000));
}

#[test]
fn an_id_may_be_a_prefix_of_one_uuid_only() {
    let named = |uuid: &str| Card {
        uuid: uuid.into(),
        ..card()
    };
    let found = discover(
        &Machine::with_cards(&[named("GPU-1a2b00"), named("GPU-1a2b11"), named("GPU-7777")])
            .system(),
    );
    let id_of = |id| found.find(id).map(|gpu| gpu.id.as_str());
    assert_eq!(id_of("GPU-1a2b1"), Some("GPU-1a2b11"));
    assert_eq!([id_of("GPU-1a2b"), id_of("GPU-7"), id_of("0")], [None; 3]);
}

#[test]
fn mig_instances_replace_their_card_and_report_its_heat() {
    let machine = Machine::with_cards(&[mig_card(&[9856, 40_192]), card(), mig_card(&[])]);
    let found = discover(&machine.system());
    let seen = found
        .gpus
        .iter()
        .map(|gpu| (gpu.kind, gpu.usable_mib(Some(320))));
    let expected = [
        (Kind::Mig, 9856),
        (Kind::Mig, 40_192),
        (Kind::Discrete, 24_000),
    ];
    assert!(seen.eq(expected.map(|(kind, mib)| (kind, Some(mib)))));
    assert_eq!(found.gpus[1].reading.temperature_mc, Some(40_000));
    assert_eq!(found.gpus[1].reading.busy_percent, None);
    assert!(found.problems()[0].contains("has no instances"));
}

#[test]
fn a_jetson_is_sized_from_ram_and_read_from_sysfs() {
    let machine = Machine::with_cards(&[orin()]);
    machine.write("etc/nv_tegra_release", "# R36");
    for (file, line) in [
        ("thermal/thermal_zone0/type", "cpu-thermal"),
        ("thermal/thermal_zone0/temp", "70000"),
        ("thermal/thermal_zone1/type", "gpu-thermal"),
        ("thermal/thermal_zone1/temp", "48500"),
        ("devfreq/17000000.gpu/device/load", "995"),
        ("hwmon/hwmon1/in1_label", "VDD_IN"),
        ("hwmon/hwmon1/in1_input", "5000"),
        ("hwmon/hwmon1/curr1_input", "1500"),
    ] {
        machine.write(&format!("sys/class/{file}"), line);
    }
    let [gpu] = &discover(&machine.system()).gpus[..] else {
        panic!("not one device");
    };
    assert_eq!((&*gpu.id, gpu.kind), ("tegra", Kind::SharedMemory));
    assert_eq!(gpu.usable_mib(None), Some(14_000));
    assert_eq!(gpu.reading.temperature_mc, Some(48_500));
    assert_eq!(gpu.reading.busy_percent, Some(99));
    assert_eq!(gpu.reading.power_mw, Some(7500));
    assert_eq!(gpu.reading.used_mib, None);
}

#[test]
fn an_old_jetson_is_found_without_nvml() {
    let machine = Machine::bare();
    machine.write("etc/nv_tegra_release", "# R32");
    machine.write("proc/device-tree/model", "NVIDIA Jetson Nano\0");
    let found = discover(&machine.system());
    assert_eq!(found.gpus[0].name, "NVIDIA Jetson Nano");
    assert_eq!(found.gpus[0].reading, Default::default());
}

#[test]
fn only_a_gpu_that_has_no_memory_is_sized_from_ram() {
    let failing = |fault| Card {
        faults: [(Call::Memory, fault)].into(),
        ..card()
    };
    let cards = [Fault::NotSupported, Fault::NoPermission, Fault::Unknown].map(failing);
    let found = discover(&Machine::with_cards(&cards).system());
    let sizes: Vec<_> = found.gpus.iter().map(|gpu| gpu.total_mib).collect();
    assert_eq!(sizes, [Some(16_000), None]);
    assert!(found.faults.contains_key(&cards[2].uuid));
    assert!(found.problems()[1].contains("declare it with `gpu-mem`"));
}

#[test]
fn a_failing_call_leaves_its_reading_unknown() {
    let mut card = card();
    card.faults = [
        (Call::Telemetry, Fault::Unknown),
        (Call::Processes, Fault::NoPermission),
    ]
    .into();
    let reading = &discover(&Machine::with_cards(&[card]).system()).gpus[0].reading;
    assert_eq!((reading.temperature_mc, reading.power_mw), (None, None));
    assert_eq!((&reading.processes, reading.used_mib), (&None, Some(0)));
}

#[test]
fn one_lost_card_does_not_hide_the_others() {
    let mut cards = [card(), card()];
    cards[0].faults.insert(Call::Identity, Fault::GpuLost);
    let found = discover(&Machine::with_cards(&cards).system());
    assert_eq!(found.gpus[0].id, cards[1].uuid);
    assert!(found.problems()[0].starts_with("NVIDIA GPU 0 does not answer"));
}

#[test]
fn no_driver_is_told_apart_from_a_broken_one() {
    assert_eq!(discover(&Machine::bare().system()), Default::default());

    let machine = Machine::with_cards(&[card()]);
    machine.change(|driver| driver.fault = Some(Fault::DriverNotLoaded));
    let found = discover(&machine.system());
    assert!(found.gpus.is_empty());
    assert!(found.problems()[0].contains("driver is not loaded"));
}
