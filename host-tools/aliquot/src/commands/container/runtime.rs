//! What the engine calls in place of its runtime. All but the start of a process that has a request
//! is passed on as it came.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use aliquot_client::Lease;
use aliquot_gpu::VISIBLE;
use serde_json::{Value, json};

use super::call::Call;
use super::cdi::Vendor;
use super::config::{self, Variables};
use super::slice::{self, Request};
use super::{hook, name};
use crate::{Context, Failure};

/// Keeps a container's added variables, as JSON, for the processes that are started in it later.
const ANNOTATION: &str = "aliquot.variables";
/// Where a container has the files of its cap. The names are the same at each start, so that mount
/// points do not pile up in it.
const TALLY: &str = "/run/aliquot/tally";
const LIBRARIES: &str = "/run/aliquot/lib";

/// Stand in front of an OCI runtime
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The kind of the CDI files that describe the GPUs
    #[arg(long)]
    cdi_kind: Option<String>,

    #[command(flatten)]
    call: Call,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let call = &args.call;
    let prepared = match call.verb() {
        Some("create" | "run") => create(&args, context),
        Some("exec") => exec(call),
        _ => Ok(()),
    };
    let failure = prepared.err().unwrap_or_else(|| {
        let error = Command::new(&call.runtime).args(&call.words).exec();
        Failure::other(format_args!(
            "cannot run {}: {error}; run `aliquot container setup` again",
            call.runtime.display()
        ))
    });
    tell_engine(call, &failure);
    Err(failure)
}

fn request_of(process: &Value) -> Option<&str> {
    config::variable(process, slice::VARIABLE).filter(|it| !it.trim().is_empty())
}

fn create(args: &Args, context: &Context) -> Result<(), Failure> {
    let bundle = args.call.option(&["--bundle", "-b"]);
    let path = bundle.unwrap_or(Path::new("")).join("config.json");
    let mut config = config::read(&path).unwrap_or_default();
    let Some(request) = request_of(&config["process"]) else {
        return Ok(());
    };
    let request = Request::parse(request)?;
    let vendor = args.cdi_kind.as_deref().map(Vendor::load).transpose();
    // A request that is bound to fail must not preempt anybody first.
    let vendor = match vendor {
        Err(error) if request.wants_device() => return Err(error.into()),
        vendor => vendor,
    };
    let (home, id) = (context.home()?, args.call.container());
    // After an upgrade during the wait, this process could no longer tell its own path.
    let program = context.launch().program;
    let command = config::strings(&config["process"]["args"]).map(str::to_owned);
    let mut lease = request.take(&home, id, name::find(id, &config), command.collect())?;

    // Numbers were counted on the host, among cards that the container does not have.
    aliquot_gpu::drop_indices(&mut lease.env);
    let mut variables = Variables::new();
    if !lease.devices.is_empty()
        && let Some(vendor) = vendor?
    {
        variables = vendor.add(&mut config, &cdi_names(&lease))?;
    }
    variables.append(&mut lease.env);
    mount_files(&mut config, &mut variables);
    config::set_variables(&mut config["process"], &variables);
    config["annotations"][ANNOTATION] = json!(variables).to_string().into();
    let hook = hook::entry(&program, &args.call, &home, lease.lease);
    config::list(&mut config["hooks"]["createRuntime"]).insert(0, hook);
    Ok(config::write(&path, &config)?)
}

/// `nvidia-ctk` goes by the whole UUID, which a configuration may shorten, or by the index on a Jetson.
fn cdi_names(lease: &Lease) -> Vec<&str> {
    let mut visible = lease.env.get(VISIBLE).map_or("", |it| it).split(',');
    let names = lease.devices.iter().map(|id| {
        let name = visible
            .next()
            .filter(|it| it.starts_with(id) || id == "tegra");
        name.unwrap_or(id)
    });
    names.collect()
}

/// Brings in the files that the variables name, and has them name their new places.
fn mount_files(config: &mut Value, variables: &mut Variables) {
    let mut bind = |source: &str, destination: &str, access: &str| {
        config::mount(config, source, destination, "bind", json!(["bind", access]));
    };
    if let Some(pipes) = variables.get("CUDA_MPS_PIPE_DIRECTORY") {
        bind(pipes, pipes, "rw");
    }
    if let Some(tally) = variables.get_mut(aliquot_caps::VARIABLE) {
        bind(&std::mem::replace(tally, TALLY.into()), TALLY, "rw");
        if let Some(audit) = variables.get_mut("LD_AUDIT")
            && let Some((folder, file)) = audit.rsplit_once('/')
        {
            bind(folder, LIBRARIES, "ro");
            *audit = format!("{LIBRARIES}/{file}");
        }
    }
}

/// An engine gives a later process, such as a health check, only the variables that it knows of.
fn exec(call: &Call) -> Result<(), Failure> {
    if let Some(path) = call.option(&["--process", "-p"])
        && let Some(mut process) = config::read(path).filter(|it| request_of(it).is_some())
        && let Some(added) = call
            .state()
            .and_then(|mut it| it.annotations.remove(ANNOTATION))
    {
        let added = serde_json::from_str(&added).map_err(Failure::other)?;
        config::set_variables(&mut process, &added);
        config::write(path, &process)?;
    }
    Ok(())
}

/// An engine that names a log shows its user the last error there, in place of standard error.
fn tell_engine(call: &Call, failure: &Failure) {
    let open = |path| File::options().create(true).append(true).open(path).ok();
    if call.option(&["--log-format"]) == Some(Path::new("json"))
        && let Some(mut log) = call.option(&["--log"]).and_then(open)
    {
        let message = format!("aliquot: {}", failure.message());
        let time = jiff::Timestamp::now().to_string();
        let _ = writeln!(
            log,
            "{}",
            json!({"level": "error", "msg": message, "time": time})
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_goes_by_the_name_that_nvidia_ctk_gives_it() {
        for (ids, visible, names) in [
            ("GPU-00,GPU-1a", "GPU-00aa,GPU-1a2b", "GPU-00aa,GPU-1a2b"),
            ("gpu10,gpu1", "gpu10,gpu1", "gpu10,gpu1"),
            ("tegra", "0", "0"),
            ("amd-0000:03:00.0", "0", "amd-0000:03:00.0"),
        ] {
            let lease = Lease {
                devices: ids.split(',').map(str::to_owned).collect(),
                env: [(VISIBLE.into(), visible.into())].into(),
                ..Lease::default()
            };
            assert_eq!(cdi_names(&lease).join(","), names);
        }
    }
}
