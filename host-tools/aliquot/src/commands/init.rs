//! `aliquot init`

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use aliquot_config::format_size;
use aliquot_gpu::{Discovery, Gpu, Kind, System, Vendor, discover};
use serde_json::json;

use crate::{Context, Failure, output};

/// Write a commented configuration for this box
///
/// It lists the GPUs that are found, and shows the usual settings as comments. Nothing changes
/// until you apply it.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  aliquot init aliquot.toml
  aliquot config apply aliquot.toml")]
pub struct Args {
    /// Where to write it [default: standard output]
    file: Option<PathBuf>,

    /// Replace FILE if it exists
    #[arg(long, requires = "file")]
    force: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    // SAFETY: nothing before this point starts a thread.
    unsafe { crate::context::leave_cap() };
    let system = System::from_env();
    let found = discover(&system);
    found.problems().into_iter().for_each(output::warning);
    if found.gpus.is_empty() {
        output::warning("no GPU was found; the configuration shows how to declare devices");
    }
    let toml = configuration(&found, system.ram_mib());
    let file = args.file.filter(|file| file.as_os_str() != "-");
    if let Some(file) = &file {
        write(file, &toml, args.force)?;
        let file = file.display();
        output::note(format!(
            "wrote {file}; edit it, then run `aliquot config apply {file}`"
        ));
    }
    if context.json {
        let devices: Vec<_> = found.gpus.iter().map(|gpu| &gpu.id).collect();
        let file = file.as_deref().map(Path::to_string_lossy);
        output::json(&json!({ "file": file, "devices": devices, "toml": toml }))?;
    } else if file.is_none() {
        output::bytes(toml.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write(file: &Path, toml: &str, force: bool) -> Result<(), Failure> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true);
    let opened = options.create_new(!force).open(file);
    let written = opened.and_then(|mut file| file.write_all(toml.as_bytes()));
    written.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Failure::usage(format!("{} exists", file.display()))
            .hint("choose another name, or replace it with --force"),
        _ => Failure::usage(format!("cannot write {}: {error}", file.display())),
    })
}

const HEAD: &str = r#"# Aliquot on this box. Try changes with `aliquot config diff FILE`, and make them with
# `aliquot config apply FILE`. A line that starts with `#` and no space is a setting to uncomment.

# pack fills one device before the next, which keeps whole devices free. Also: first, spread.
placement = "pack"

# Have NVIDIA's MPS cap each job's threads and memory. A fatal GPU fault in one job then ends the
# other jobs on that GPU too.
#mps = true

# Refuse a fraction's job the GPU memory that it did not lease. This is off because it has not yet
# been tried on a real card: `aliquot doctor --gpu` tries it on yours, once it is on.
#caps = true

# Under the system daemon, keep CUDA from starting outside a lease.
#fence = true

# Put numbers in CUDA_VISIBLE_DEVICES, as DeepSpeed needs, in place of UUIDs.
#device-names = "index"

# Who may change the configuration and end any lease, besides root and the daemon's own user.
#admin-groups = ["sudo"]
"#;

const DECLARED_DEVICE: &str = r#"
# No GPU was found. Any accelerator can be declared, with the variables that its jobs need.
#[[device]]
#id = "0"
#gpu-mem = "16GiB"
#env = { ZE_AFFINITY_MASK = "{id}" }
"#;

const AMD_PARTITION: &str = r#"
# A CUDA job cannot run on an AMD card, so those serve only jobs that say `--partition amd`.
[[partition]]
name = "amd"
exclusive = true
"#;

const QUEUES: &str = r#"
# A queue's capacity is its guarantee. What it leaves idle is lent to others, up to their limits.
[[queue]]
name = "default"
# What happens to a job that holds more GPU memory than it leased: "report" or "end".
overuse = "report"
# Tell the owner of a job that does no GPU work. With "end", it is also ended if its room is needed.
#idle-limit = "1h"
#idle = "report"

#[[queue]]
#name = "serving"
#capacity = "40%"
#limit = "80%"
#groups = ["ops"]

# Its jobs are ended when another queue needs its guarantee back.
#[[queue]]
#name = "batch"
#capacity = "10%"
#preemptible = true
"#;

fn configuration(found: &Discovery, ram_mib: Option<u32>) -> String {
    let has = |vendor| found.gpus.iter().any(|gpu| gpu.vendor == vendor);
    let is_mixed = has(Vendor::Nvidia) && has(Vendor::Amd);
    let mut toml = HEAD.to_owned();
    toml += &host(found, ram_mib);
    if found.gpus.is_empty() {
        toml += DECLARED_DEVICE;
    } else if is_mixed {
        toml += AMD_PARTITION;
    }
    for gpu in &found.gpus {
        toml += &device(gpu, is_mixed);
    }
    toml += QUEUES;
    for gpu in (found.gpus.iter()).filter(|gpu| gpu.reading.temperature_mc.is_some()) {
        toml += &format!(
            "\n# No new work while it is hot.\n#[[sensor]]\n#kind = \"gpu-temperature\"\n\
             #devices = [\"{}\"]\n#pause = \"85C\"\n",
            gpu.id
        );
    }
    toml
}

fn host(found: &Discovery, ram_mib: Option<u32>) -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut toml = format!("\n# Count --cpu and --mem as well.\n#[host]\n#cpu = {cores}\n");
    let shares_ram = found.gpus.iter().any(|gpu| gpu.kind == Kind::SharedMemory);
    if let Some(ram_mib) = ram_mib.filter(|_| !shares_ram) {
        // An eighth stays with the system.
        toml += &format!("#mem = \"{}GiB\"\n", (ram_mib / 8 * 7 / 1024).max(1));
    }
    toml
}

fn device(gpu: &Gpu, is_mixed: bool) -> String {
    let (id, name) = (&gpu.id, gpu.name.replace(char::is_control, " "));
    let reserve = format_size(gpu.default_reserve_mib().into());
    let (remark, memory) = match (gpu.usable_mib(None), gpu.kind) {
        (None, _) => (
            "Its memory size cannot be read: fill it in.".into(),
            "#gpu-mem = \"16GiB\"".into(),
        ),
        (Some(mib), kind) => {
            let remark = match kind {
                Kind::Discrete => format!("{reserve} is kept back for the display."),
                Kind::SharedMemory => format!("It uses the host's RAM, less {reserve}."),
                Kind::Mig => "A MIG instance is granted whole.".into(),
            };
            (remark, format!("gpu-mem = \"{mib}MiB\""))
        }
    };
    let mut toml = format!("\n# {name}. {remark}\n[[device]]\nid = \"{id}\"\n{memory}\n");
    if is_mixed && gpu.vendor == Vendor::Amd {
        toml += "partition = \"amd\"\n";
    }
    toml
}
