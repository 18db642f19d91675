use aliquot_gpu::{Device, Enforcement, Options};
use aliquot_gpu_tests::*;

use crate::bench::Bench;

#[test]
fn a_fraction_gets_its_uuid_and_a_jax_pool_that_leaves_room_for_the_context() {
    let cards = [card(), card()];
    let machine = Machine::with_cards(&cards);
    let mut bench = Bench::plain(&machine);
    bench.grant(1, 3, &[1]);
    let expected = [
        ("CUDA_VISIBLE_DEVICES", &*cards[1].uuid),
        ("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
        ("XLA_CLIENT_MEM_FRACTION", ""),
        // (7600 - 1024) / 24,320
        ("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.2703"),
    ];
    let expected = expected.map(|(name, value)| (name.to_owned(), value.to_owned()));
    assert_eq!(bench.gpus.environment(1), expected.into());
}

#[test]
fn whole_devices_get_their_ids_and_no_limits() {
    let cards = [card(), card(), mig_card(&[9856])];
    let machine = Machine::with_cards(&cards);
    let mut bench = Bench::plain(&machine);
    bench.grant(1, 1, &[0, 1]);
    bench.grant(2, 1, &[2]);
    let values: Vec<_> = bench.gpus.environment(1).into_values().collect();
    assert_eq!(values, [format!("{},{}", cards[0].uuid, cards[1].uuid)]);
    assert_eq!(bench.gpus.enforcement(1, false), Some(Enforcement::Whole));
    assert_eq!(bench.gpus.enforcement(2, false), Some(Enforcement::Mig));
}

#[test]
fn declared_devices_bring_their_own_variables_and_are_never_watched() {
    let machine = Machine::bare();
    let mut bench = Bench::plain(&machine);
    let device = |id: &str| Device {
        id: id.into(),
        gpu_mem_mib: 9000,
        env: [
            ("MASK", "{id}"),
            ("ALL", "[{ids}]"),
            ("CAP", "{gpu_mem_mib}M/{percent}"),
        ]
        .map(|(name, value)| (name.into(), value.into()))
        .into(),
        ..Device::default()
    };
    bench.devices = vec![device("0.0"), device("0.1")];
    bench
        .gpus
        .configure(bench.devices.clone(), Options::default());
    bench.grant(1, 3, &[0, 1]);
    let variables = bench.gpus.environment(1);
    assert_eq!(variables["MASK"], "0.0,0.1");
    assert_eq!(variables["ALL"], "[0.0,0.1]");
    assert_eq!(variables["CAP"], "3000M/33.33");
    assert_eq!(bench.gpus.enforcement(1, true), Some(Enforcement::Advisory));
    assert_eq!(bench.state(0).lost, None);
}
