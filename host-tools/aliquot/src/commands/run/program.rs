//! The job's command: finding it, and saying why it would not start.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use aliquot_job::{Limits, StartError};
use rustix::fs::Access;

use crate::Failure;
use crate::request::RequestArgs;

/// How much of a command line the daemon is given to show.
const SHOWN_BYTES: usize = 2048;

/// What a cgroup should hold the job to.
pub fn limits(request: &RequestArgs) -> Result<Limits, Failure> {
    let read = |text: &Option<String>, parse: fn(&str) -> Result<u32, _>| {
        let amount = text.as_deref().map(parse).transpose();
        amount.map(|amount| amount.filter(|&amount| amount > 0))
    };
    Ok(Limits {
        cpu_milli: read(&request.cpu, aliquot_config::parse_cpu).map_err(Failure::usage)?,
        mem_mib: read(&request.mem, aliquot_config::parse_size).map_err(Failure::usage)?,
    })
}

/// The command line as `status` shows it: as text, and cut short if it is very long.
pub fn shown(words: &[OsString]) -> Vec<String> {
    let mut shown = Vec::new();
    let mut room = SHOWN_BYTES;
    for word in words {
        let word = word.to_string_lossy();
        if word.len() >= room {
            shown.push(format!("{}…", &word[..word.floor_char_boundary(room)]));
            break;
        }
        room -= word.len() + 1;
        shown.push(word.into_owned());
    }
    shown
}

/// Fails now if the program would not start, so that nobody waits hours to learn of a typing error.
pub fn check(words: &[OsString]) -> Result<(), Failure> {
    let program = Path::new(&words[0]);
    let candidates: Vec<PathBuf> = match std::env::var_os("PATH") {
        _ if has_slash(words) => vec![program.into()],
        Some(path) => (std::env::split_paths(&path).map(|folder| folder.join(program))).collect(),
        None => return Ok(()),
    };
    let mut error = libc::ENOENT;
    for path in candidates.iter().filter(|path| path.exists()) {
        if path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok() {
            return Ok(());
        }
        error = libc::EACCES;
    }
    Err(not_started(
        words,
        StartError::Exec(io::Error::from_raw_os_error(error)),
    ))
}

/// The failure for a command that did not start, with the status that a shell would give.
pub fn not_started(words: &[OsString], error: StartError) -> Failure {
    let error = match error {
        StartError::Exec(error) => error,
        StartError::System(error) => return no_process(&error),
    };
    let path = Path::new(&words[0]);
    let name = path.display();
    if error.kind() != io::ErrorKind::NotFound {
        let failure = Failure::new(126, format_args!("cannot run `{name}`: {error}"));
        let lacks_mode = error.kind() == io::ErrorKind::PermissionDenied && path.is_file();
        return if lacks_mode {
            failure.hint(format_args!("make it executable with `chmod +x {name}`"))
        } else {
            failure
        };
    }
    let failure = Failure::new(127, format_args!("command not found: `{name}`"));
    match (path.is_file(), has_slash(words)) {
        (true, true) => failure.hint(
            "the file is there, but the interpreter on its #! line is not; check for CRLF line ends",
        ),
        (true, false) => failure.hint(format_args!("to run the file here, write `./{name}`")),
        _ if name.to_string().contains(' ') => {
            failure.hint("give the words separately, or use a shell: -- sh -c 'COMMAND'")
        }
        _ => failure,
    }
}

pub fn no_process(error: &io::Error) -> Failure {
    Failure::new(126, format_args!("cannot start a process: {error}"))
}

fn has_slash(words: &[OsString]) -> bool {
    words[0].as_encoded_bytes().contains(&b'/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_command_line_is_cut_between_characters() {
        let words = ["sh".into(), "é".repeat(SHOWN_BYTES).into(), "more".into()];
        let cut = format!("{}…", "é".repeat((SHOWN_BYTES - 3) / 2));
        assert_eq!(shown(&words), ["sh", &cut]);
    }
}
