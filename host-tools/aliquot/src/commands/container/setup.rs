//! `aliquot container setup`

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use rustix::fs::{Access, access};
use serde_json::json;

use super::cdi::{self, Vendor};
use crate::{Context, Failure, output};

/// How the script begins, by which it is known again.
const HEAD: &str = "#!/bin/sh\n# An OCI runtime, written by `aliquot container setup`.\n";

/// Write the runtime that an engine is to call, and print the engine's settings for it
///
/// The runtime is a script. It gives a slice to each container that has ALIQUOT_REQUEST among its
/// variables, and passes all else on to the real runtime. It uses the daemon that this command would.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sudo aliquot container setup docker
  aliquot container setup podman --output ~/.local/bin/aliquot-runtime")]
pub struct Args {
    /// The engine
    engine: Engine,

    /// The real runtime [default: runc; for Podman crun, if that is installed]
    #[arg(long, value_name = "PROGRAM")]
    runtime: Option<PathBuf>,

    /// The kind of the CDI files that describe the GPUs, or none to add no device files
    #[arg(long, value_name = "KIND", default_value = cdi::NVIDIA)]
    cdi_kind: String,

    /// Where to write it [default: /usr/local/bin/aliquot-runc, or as the real runtime is named]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Engine {
    Docker,
    Podman,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let runtime = real_runtime(&args)?;
    let name = runtime.file_name().unwrap_or_default().to_string_lossy();
    let usual = format!("/usr/local/bin/aliquot-{name}").into();
    let path = path::absolute(args.output.unwrap_or(usual))?;
    if path.exists() && !is_ours(&path) {
        let message = format!("{} is there already, and is another file", path.display());
        return Err(Failure::usage(message).hint("name a new file with --output"));
    }
    let kind = Some(&*args.cdi_kind).filter(|&it| it != "none");
    if let Some(Err(error)) = kind.map(Vendor::load) {
        output::warning(format_args!(
            "containers are refused a GPU for now: {error}"
        ));
    }
    let home = context.home()?;
    let script = script(&context.launch().program, home.path(), &runtime, kind)?;
    install(&path, &script).map_err(|error| {
        Failure::other(format_args!("cannot write {}: {error}", path.display()))
            .hint("run it with sudo, or name another file with --output")
    })?;

    let (settings, advice) = match args.engine {
        Engine::Docker => (
            format!(
                "{:#}",
                json!({"default-runtime": "aliquot", "runtimes": {"aliquot": {"path": path}}})
            ),
            "Merge these settings into /etc/docker/daemon.json, and restart Docker",
        ),
        // Podman knows by a runtime's name what that can do, so the script takes the real one's.
        Engine::Podman => (
            format!(
                "[engine]\nruntime = {0}\n\n[engine.runtimes]\n{0} = [{1}]",
                json!(name),
                json!(path)
            ),
            "Save these settings as containers.conf.d/aliquot.conf, in /etc/containers or in \
             ~/.config/containers",
        ),
    };
    let (file, home) = (path.display(), home.path().display());
    output::note(format_args!(
        "wrote {file}, for the daemon in {home}. {advice}"
    ));
    let shown = json!({"runtime": path, "settings": settings});
    context.show(&shown, || settings.clone())?;
    Ok(ExitCode::SUCCESS)
}

fn real_runtime(args: &Args) -> Result<PathBuf, Failure> {
    let names = match (&args.runtime, args.engine) {
        (Some(name), _) => vec![name.clone()],
        (None, Engine::Docker) => vec!["runc".into()],
        (None, Engine::Podman) => vec!["crun".into(), "runc".into()],
    };
    let search = env::var_os("PATH").unwrap_or_default();
    let places = |name: &PathBuf| match name.components().count() {
        1 => Vec::from_iter(env::split_paths(&search).map(|it| it.join(name))),
        _ => vec![name.clone()],
    };
    let is_fit = |it: &PathBuf| it.is_file() && access(it, Access::EXEC_OK).is_ok() && !is_ours(it);
    let found = names.iter().flat_map(places).find(is_fit).ok_or_else(|| {
        let names = Vec::from_iter(names.iter().map(|it| it.to_string_lossy()));
        Failure::usage(format_args!(
            "cannot find the real runtime, {}",
            names.join(" or ")
        ))
        .hint("install the engine first, or give its runtime's path with --runtime")
    })?;
    Ok(path::absolute(found)?)
}

fn is_ours(path: &Path) -> bool {
    let mut start = [0; HEAD.len()];
    let read = fs::File::open(path).and_then(|mut it| io::Read::read_exact(&mut it, &mut start));
    read.is_ok() && start == HEAD.as_bytes()
}

/// Engines give a runtime no options of ours, and not all of them pass variables on.
fn script(
    program: &Path,
    home: &Path,
    runtime: &Path,
    kind: Option<&str>,
) -> Result<String, Failure> {
    let quoted = |word: &Path| {
        let quoted = word.to_str().and_then(|it| shlex::try_quote(it).ok());
        let refusal = || Failure::usage(format_args!("{word:?} is not UTF-8; use a plainer path"));
        quoted.map(String::from).ok_or_else(refusal)
    };
    let (program, home, runtime) = (quoted(program)?, quoted(home)?, quoted(runtime)?);
    let kind = kind.map(|it| quoted(Path::new(it))).transpose()?;
    let kind = kind.map_or(String::new(), |it| format!(" --cdi-kind {it}"));
    Ok(format!(
        "{HEAD}\
         # Should Aliquot be removed, containers go on starting, with no slice.\n\
         [ -x {program} ] || exec {runtime} \"$@\"\n\
         export ALIQUOT_HOME={home}\n\
         exec {program} container runtime{kind} --runtime {runtime} -- \"$@\"\n"
    ))
}

/// An engine may call it at any moment, and must never find half of it.
fn install(path: &Path, script: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(script.as_bytes())?;
    (draft.as_file()).set_permissions(Permissions::from_mode(0o755))?;
    draft.as_file().sync_all()?;
    Ok(draft.into_temp_path().persist(path)?)
}
