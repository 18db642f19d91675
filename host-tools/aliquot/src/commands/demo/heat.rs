//! The scene `power`: a budget and shedding, on cards that are only files like those of `amdgpu`.

use std::fs;
use std::path::Path;

use super::stage::{Setting, Stage};
use crate::Failure;

pub const SETTING: Setting = Setting {
    cast: "Two pretend GPUs of 300W with pretend thermometers, on a supply of 500W. The queue vision is\n\
           critical, and research is preemptible.",
    config: r#"
[power]
budget = "500W"

[[device]]
id = "amd-demo-{n}"
count = 2

[[queue]]
name = "vision"
critical = true

[[queue]]
name = "research"
preemptible = true

[[sensor]]
kind = "gpu-temperature"
shed = "85C"
hold-down = "1s"
"#,
    machine: Some(build_cards),
};

fn write(root: &Path, card: u8, file: &str, text: &str) -> std::io::Result<()> {
    let (new, folder) = (root.join("new"), format!("sys/class/drm/card{card}/device"));
    let path = root.join(folder).join(file);
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    // The daemon must not read half of it.
    fs::write(&new, text)?;
    fs::rename(new, path)
}

fn build_cards(root: &Path) -> std::io::Result<()> {
    for card in 0..2 {
        for (file, text) in [
            ("vendor", "0x1002"),
            ("uevent", &format!("PCI_SLOT_NAME=demo-{card}")),
            ("mem_info_vram_total", "25769803776"),
            ("mem_info_vram_used", "0"),
            ("hwmon/hwmon0/power1_cap", "300000000"),
            ("hwmon/hwmon0/temp1_input", "60000"),
        ] {
            write(root, card, file, text)?;
        }
    }
    Ok(())
}

fn heat_first_card(stage: &mut Stage, celsius: u8) -> Result<(), Failure> {
    let millis = format!("{celsius}000");
    write(&stage.machine(), 0, "hwmon/hwmon0/temp1_input", &millis)?;
    stage.aside(&format!("(amd-demo-0 now reads {celsius}C)"))
}

pub fn play(stage: &mut Stage) -> Result<(), Failure> {
    stage.await_ready()?;
    stage.scene("Work starts only while its watts fit the supply")?;
    stage.start("camera", "--queue vision --gpu 1/2")?;
    stage.start("retrain", "--queue research --gpu 1/2 --requeue")?;
    stage.start("index", "--queue research --gpu 1")?;

    stage.scene("The budget can be changed while the box runs")?;
    stage.command("power 600W")?;
    stage.await_start("index")?;

    stage.scene("A GPU gets too hot, and sheds what is not critical")?;
    heat_first_card(stage, 90)?;
    let victim = stage.await_preemption()?;

    stage.scene("The camera may start again even there")?;
    stage.finish(&["camera"])?;
    stage.start("camera", "--queue vision --gpu 1/2")?;

    stage.scene("The GPU cools, and after a while the retrain comes back")?;
    heat_first_card(stage, 60)?;
    stage.await_start(victim)?;
    stage.draw()?;
    stage.finish(&["camera", "retrain", "index"])
}
