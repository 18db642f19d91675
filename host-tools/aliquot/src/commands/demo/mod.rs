//! `aliquot demo`
//!
//! The script below only starts and finishes jobs. What the demo prints about them is read back
//! from the daemon and from the jobs themselves.

mod heat;
mod launcher;
mod narrator;
mod stage;

use std::process::ExitCode;

use crate::{Context, Failure};
use stage::{Setting, Stage};

const SETTING: Setting = Setting {
    cast: "Two pretend GPUs, and two queues, vision and research, with a guarantee of one each.",
    config: CONFIG,
    machine: None,
};

const CONFIG: &str = r#"
[[device]]
id = "demo-0"
gpu-mem = "24GiB"

[[device]]
id = "demo-1"
gpu-mem = "24GiB"

[[queue]]
name = "vision"
capacity = "50%"

[[queue]]
name = "research"
capacity = "50%"
preemptible = true
"#;

/// Watch real processes share pretend GPUs
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The demo has a daemon of its own in a temporary folder, so it does not touch yours. It uses the
built-in arbiter unless --board names a board, which must be blank or left from another demo.")]
pub struct Args {
    /// What to show
    #[arg(value_enum, default_value_t)]
    scene: Scene,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Scene {
    /// Fractions, waiting, borrowing and giving back
    #[default]
    Sharing,
    /// A power budget, and shedding on a GPU that is too hot
    Power,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    match args.scene {
        Scene::Sharing => {
            let mut stage = Stage::set_up(context, &SETTING)?;
            exact_fractions(&mut stage)?;
            borrowing(&mut stage)?;
            stage.close("`aliquot demo power` shows a power budget and shedding.")?;
        }
        Scene::Power => {
            let mut stage = Stage::set_up(context, &heat::SETTING)?;
            heat::play(&mut stage)?;
            stage.close("examples/edge-box.toml is such a box.")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn exact_fractions(stage: &mut Stage) -> Result<(), Failure> {
    stage.scene("Fractions are exact: 1/2 + 1/3 + 1/6 fills a GPU")?;
    stage.start("detect", "--queue vision --gpu 1/2")?;
    stage.start("track", "--queue vision --gpu 1/3")?;
    stage.start("ocr", "--queue vision --gpu 1/6")?;
    stage.start("train", "--queue research --gpu 1")?;

    stage.scene("A job that does not fit waits, and says why")?;
    stage.start("pose", "--queue vision --gpu 1/3")?;
    stage.finish(&["track"])?;
    stage.await_start("pose")?;
    stage.draw()?;
    stage.finish(&["detect", "ocr", "pose"])
}

fn borrowing(stage: &mut Stage) -> Result<(), Failure> {
    stage.scene("vision is idle, so research borrows its GPU")?;
    stage.start("sweep-1", "--queue research --gpu 1/2 --requeue")?;
    stage.start("sweep-2", "--queue research --gpu 1/2 --requeue")?;

    stage.scene("vision is back, and research gives back just enough")?;
    stage.start("detect", "--queue vision --gpu 1/2")?;
    let victim = stage.await_preemption()?;
    stage.await_start("detect")?;

    stage.scene("vision is done, and the preempted job starts again")?;
    stage.finish(&["detect"])?;
    stage.await_start(victim)?;
    stage.draw()?;
    stage.finish(&["train", "sweep-1", "sweep-2"])
}
