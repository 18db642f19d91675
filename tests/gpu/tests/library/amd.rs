use aliquot_gpu::{Kind, discover};
use aliquot_gpu_tests::{Machine, card};

use crate::bench::Bench;

/// Adds `cardN` at PCI bus `bus`, as KFD's node `node`. Returns the card's folder.
fn add(machine: &Machine, number: u32, bus: u32, node: u32, vram_mib: u64) -> String {
    let card = format!("sys/class/drm/card{number}/device");
    let minor = 128 + number;
    let write = |file: &str, line: &str| machine.write(&format!("{card}/{file}"), line);
    write("vendor", "0x1002");
    write(
        "uevent",
        &format!("DRIVER=amdgpu\nPCI_SLOT_NAME=0000:{bus:02x}:00.0"),
    );
    write("mem_info_vram_total", &(vram_mib << 20).to_string());
    write(&format!("drm/renderD{minor}/dev"), "226");
    machine.write(
        &format!("sys/class/drm/card{number}-DP-1/device/vendor"),
        "0x1002",
    );

    let nodes = "sys/class/kfd/kfd/topology/nodes";
    machine.write(&format!("{nodes}/0/gpu_id"), "0");
    machine.write(&format!("{nodes}/0/properties"), "drm_render_minor 0");
    machine.write(
        &format!("{nodes}/{node}/gpu_id"),
        &(5000 + node).to_string(),
    );
    let properties = format!("simd_count 192\ndrm_render_minor {minor}");
    machine.write(&format!("{nodes}/{node}/properties"), &properties);
    card
}

#[test]
fn a_card_is_read_from_sysfs() {
    let machine = Machine::bare();
    let card = add(&machine, 1, 3, 1, 24_576);
    machine.write("sys/class/drm/card0/device/vendor", "0x8086");
    for (file, line) in [
        ("unique_id", "2ae088c172fd5d1"),
        ("mem_info_vram_used", "3221225472"),
        ("hwmon/hwmon4/temp1_input", "51000"),
        ("hwmon/hwmon4/power1_average", "212000000"),
    ] {
        machine.write(&format!("{card}/{file}"), line);
    }
    machine.write("sys/class/kfd/kfd/proc/4242/vram_5001", "2147483648");
    let [gpu] = &discover(&machine.system()).gpus[..] else {
        panic!("not one device");
    };
    assert_eq!(gpu.id, "GPU-02ae088c172fd5d1");
    assert_eq!(gpu.usable_mib(None), Some(23_040));
    let reading = &gpu.reading;
    assert_eq!((reading.used_mib, reading.busy_percent), (Some(3072), None));
    assert_eq!(reading.temperature_mc, Some(51_000));
    assert_eq!(reading.power_mw, Some(212_000));
    let process = &reading.processes.as_ref().unwrap()[0];
    assert_eq!((process.pid, process.used_mib), (4242, 2048));
}

#[test]
fn cards_without_a_uuid_keep_their_ids_in_any_order_and_get_rocms_ordinal() {
    for (first, second, ordinal) in [((0, 1), (1, 2), "0"), ((1, 10), (0, 9), "1")] {
        let machine = Machine::bare();
        add(&machine, first.0, 3, first.1, 16_384);
        add(&machine, second.0, 10, second.1, 8192);
        let mut bench = Bench::plain(&machine);
        assert_eq!(bench.devices[0].id, "amd-0000:03:00.0");
        assert_eq!(bench.devices[0].gpu_mem_mib, 15_360);

        bench.grant(1, 2, &[0]);
        let variables = bench.gpus.environment(1);
        assert_eq!(variables["ROCR_VISIBLE_DEVICES"], ordinal);
        assert_eq!(variables["HIP_VISIBLE_DEVICES"], "0");
        assert_eq!(variables["CUDA_VISIBLE_DEVICES"], "0");
    }
}

#[test]
fn a_job_on_an_amd_card_does_not_see_the_nvidia_card_beside_it() {
    let machine = Machine::with_cards(&[card()]);
    add(&machine, 0, 3, 1, 16_384);
    let mut bench = Bench::plain(&machine);
    bench.grant(1, 1, &[1]);
    assert_eq!(bench.gpus.environment(1)["CUDA_VISIBLE_DEVICES"], "");
}

#[test]
fn integrated_graphics_count_only_where_there_is_no_card() {
    let machine = Machine::bare();
    add(&machine, 0, 12, 1, 512);
    let bank = "sys/class/kfd/kfd/topology/nodes/1/mem_banks/0/properties";
    machine.write(bank, "heap_type 1\nsize_in_bytes 8589934592");
    let alone = discover(&machine.system());
    assert_eq!(alone.gpus[0].kind, Kind::SharedMemory);
    assert_eq!(alone.gpus[0].total_mib, Some(8192));

    machine.install_driver(&[card()]);
    let beside = discover(&machine.system());
    assert_eq!((beside.gpus.len(), &beside.left_out), (1, &alone.gpus));
}

#[test]
fn each_partition_of_an_mi300_is_a_device_that_rocm_can_find() {
    let machine = Machine::bare();
    let card = add(&machine, 0, 0x1b, 1, 196_592);
    machine.write(&format!("{card}/unique_id"), "11");
    machine.write(&format!("{card}/current_compute_partition"), "DPX");
    for (node, minor, unique_id) in [(1, 128, 0xa1), (2, 129, 0xa2)] {
        let write = |file: &str, text: String| {
            machine.write(
                &format!("sys/class/kfd/kfd/topology/nodes/{node}/{file}"),
                &text,
            );
        };
        let place = format!("location_id {}\ndomain 0", (0x1b << 8) + node - 1);
        write("gpu_id", (5000 + node).to_string());
        write(
            "properties",
            format!("{place}\ndrm_render_minor {minor}\nunique_id {unique_id}"),
        );
        write(
            "mem_banks/0/properties",
            format!("size_in_bytes {}", 98_296_u64 << 20),
        );
    }
    let mut bench = Bench::plain(&machine);
    let devices = Vec::from_iter(bench.devices.iter().map(|it| (&*it.id, it.gpu_mem_mib)));
    assert_eq!(
        devices,
        [
            ("GPU-0000000000000011", 96_248),
            ("GPU-0000000000000011.1", 96_248)
        ]
    );
    for (device, uuid) in ["GPU-00000000000000a1", "GPU-00000000000000a2"]
        .into_iter()
        .enumerate()
    {
        bench.grant(device as u64, 1, &[device]);
        assert_eq!(
            bench.gpus.environment(device as u64)["ROCR_VISIBLE_DEVICES"],
            uuid
        );
    }
}
