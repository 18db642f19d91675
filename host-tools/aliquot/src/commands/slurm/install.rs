//! `aliquot slurm install`

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use super::FRONTS;
use crate::{Context, Failure, output};

pub fn run(folder: &Path, context: &Context) -> Result<ExitCode, Failure> {
    let (program, folder) = (env::current_exe()?, std::path::absolute(folder)?);
    let links = FRONTS.map(|(name, _)| folder.join(name));
    let is_ours = |link| fs::read_link(link).is_ok_and(|it| it.file_name() == program.file_name());
    if let Some(other) = links
        .iter()
        .find(|&it| it.symlink_metadata().is_ok() && !is_ours(it))
    {
        let message = format!("{} is there already, and is not Aliquot's", other.display());
        return Err(Failure::usage(message).hint("name a folder of its own, such as ~/slurm-bin"));
    }
    let make = || {
        fs::create_dir_all(&folder)?;
        for link in &links {
            if is_ours(link) {
                fs::remove_file(link)?;
            }
            symlink(&program, link)?;
        }
        std::io::Result::Ok(())
    };
    make().map_err(|error| {
        Failure::usage(format_args!(
            "cannot write to {}: {error}",
            folder.display()
        ))
    })?;
    let names = FRONTS.map(|it| it.0);
    let shown = folder.display().to_string();
    context.show(
        &serde_json::json!({ "folder": shown, "commands": names }),
        || format!("{} are in {shown}", names.join(", ")),
    )?;
    if !env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|it| it == folder) {
        let quoted = shlex::try_quote(&shown).map_err(Failure::usage)?;
        output::hint(format_args!("to use them: export PATH={quoted}:$PATH"));
    }
    Ok(ExitCode::SUCCESS)
}
