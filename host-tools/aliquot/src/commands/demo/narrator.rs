//! What the demo prints.

use std::io::{self, IsTerminal};
use std::time::Duration;

use aliquot_client::{Gpus, Lease, Status};
use aliquot_view::{Overview, power_in_words};
use anstyle::{AnsiColor, Style};
use serde::Serialize;
use serde_json::json;

use crate::{Failure, output};

/// The columns of a whole GPU. Halves, thirds and sixths all come out even.
const BAR: u64 = 48;
/// Time to read a scene, on a terminal.
const PAUSE: Duration = Duration::from_millis(700);

/// Something that happened to a job.
#[derive(Debug, Serialize)]
pub struct Step {
    job: &'static str,
    event: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    lease: Option<Lease>,
}

impl Step {
    pub fn waiting(job: &'static str, lease: Lease) -> Self {
        let message = format!("waits: {}", lease.reason.as_deref().unwrap_or("no room"));
        Self::new(job, "waiting", message, Some(lease))
    }

    /// `said` is the job's own account: its share and its pid.
    pub fn started(job: &'static str, lease: Lease, said: &str) -> Self {
        let device = lease.devices.join(",");
        let message = match said.split(' ').collect::<Vec<_>>()[..] {
            ["1", pid] => format!("runs on all of {device}, as process {pid}"),
            [gpu, pid] => format!("runs on {gpu} of {device}, as process {pid}"),
            _ => format!("runs, and says {said:?}"),
        };
        Self::new(job, "started", message, Some(lease))
    }

    pub fn preempted(job: &'static str, lease: Lease, shed: Option<&str>) -> Self {
        let message = match shed {
            Some(why) => format!("was shed, and is back in line: {why}"),
            None => "was stopped to make that room, and is back in line".into(),
        };
        Self::new(job, "preempted", message, Some(lease))
    }

    fn new(job: &'static str, event: &'static str, message: String, lease: Option<Lease>) -> Self {
        Self {
            job,
            event,
            message,
            lease,
        }
    }
}

pub struct Narrator {
    json: bool,
    colour: bool,
    scenes: u32,
    /// Whether a job has started or stopped since the last picture.
    changed: bool,
    steps: Vec<Step>,
}

impl Narrator {
    pub fn begin(json: bool, cast: &str, board: &str) -> Result<Self, Failure> {
        let narrator = Self {
            json,
            colour: output::colour(),
            scenes: 0,
            changed: false,
            steps: Vec::new(),
        };
        let arbiter = match board {
            "builtin" => "the built-in arbiter".into(),
            _ => format!("the board at {board}"),
        };
        narrator.say(&format!(
            "{cast}\nThe jobs are real processes. Every decision is made by {arbiter}."
        ))?;
        Ok(narrator)
    }

    pub fn scene(&mut self, title: &str) -> Result<(), Failure> {
        self.scenes += 1;
        let title = self.paint(Style::new().bold(), &format!("{}. {title}", self.scenes));
        self.say(&format!("\n{title}"))
    }

    pub fn command(&self, name: &str, request: &str) -> Result<(), Failure> {
        self.aside(&format!("$ aliquot run {request} -- {name}"))
    }

    pub fn aside(&self, text: &str) -> Result<(), Failure> {
        self.say(&self.paint(Style::new().dimmed(), &format!("   {text}")))
    }

    pub fn step(&mut self, step: Step) -> Result<(), Failure> {
        self.say(&format!("   {} {}", step.job, step.message))?;
        self.changed = true;
        self.steps.push(step);
        Ok(())
    }

    pub fn finished(&mut self, jobs: &[&'static str]) -> Result<(), Failure> {
        let step = |&job| Step::new(job, "finished", "is done".into(), None);
        self.steps.extend(jobs.iter().map(step));
        let verb = if jobs.len() == 1 { "is" } else { "are" };
        self.say(&format!("   {} {verb} done", jobs.join(", ")))
    }

    /// Draws each device and the queues' use, and says how long to leave that on the screen.
    pub fn draw(&mut self, overview: &Overview) -> Result<Duration, Failure> {
        if !std::mem::take(&mut self.changed) || self.json {
            return Ok(Duration::ZERO);
        }
        let (status, mut picture) = (&overview.status, String::new());
        for device in &status.devices {
            let leases = status.leases.iter();
            let here = leases.filter(|lease| lease.devices.contains(&device.id));
            let slices: String = here.map(|lease| self.slice(lease)).collect();
            let free = ".".repeat(columns(device.gpu_free));
            picture += &format!(
                "\n   {} {slices}{free}  {} free",
                device.id, device.gpu_free
            );
            if let Some(millis) = device.temperature_mc {
                picture += &format!(", {}C", millis / 1000);
            }
        }
        let leaves = status.queues.iter().filter(|queue| queue.leaf);
        let uses = leaves.map(|queue| {
            let name = self.paint(colour_of(&queue.name), &queue.name);
            let (used, guarantee) = (queue.allocated.gpu, queue.guarantee.gpu);
            match used.0.saturating_sub(guarantee.0) {
                0 => format!("{name} uses {used}"),
                over => format!("{name} uses {used} ({} borrowed)", Gpus(over)),
            }
        });
        let summary = match &overview.power {
            Some(power) => format!("power: {}", power_in_words(power)),
            None => uses.collect::<Vec<_>>().join(", "),
        };
        self.say(&format!("{picture}\n   {summary}"))?;
        Ok(if io::stdout().is_terminal() {
            PAUSE
        } else {
            Duration::ZERO
        })
    }

    pub fn end(&self, status: &Status, more: &str) -> Result<(), Failure> {
        if self.json {
            return output::json(&json!({ "steps": self.steps, "devices": status.devices }));
        }
        let free = Gpus(status.devices.iter().map(|device| device.gpu_free.0).sum());
        self.say(&format!(
            "\nAll jobs are done, and {free} of {} GPUs are free. {more}\n\
             Next, on a box with a GPU: aliquot run --gpu 1/2 -- python infer.py",
            status.devices.len()
        ))
    }

    fn slice(&self, lease: &Lease) -> String {
        let width = columns(lease.gpu).saturating_sub(2);
        let name = lease.label.as_deref().unwrap_or_default();
        self.paint(
            colour_of(&lease.queue),
            &format!("[{name:=^width$.width$}]"),
        )
    }

    fn paint(&self, style: Style, text: &str) -> String {
        let style = if self.colour { style } else { Style::new() };
        format!("{style}{text}{style:#}")
    }

    fn say(&self, text: &str) -> Result<(), Failure> {
        if self.json {
            Ok(())
        } else {
            output::line(text)
        }
    }
}

fn columns(gpu: Gpus) -> usize {
    (gpu.0 * BAR / Gpus::ONE.0) as usize
}

fn colour_of(queue: &str) -> Style {
    match queue {
        "vision" => AnsiColor::Cyan.on_default(),
        _ => AnsiColor::Magenta.on_default(),
    }
}
