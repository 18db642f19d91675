//! Reading a batch script, and the flags in its `#SBATCH` lines.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use aliquot_logic::backlog::MOST_SETTING_BYTES;

use super::flags::BAD_FLAG;
use crate::Failure;

/// The script in a file, or else on standard input.
pub fn read(path: Option<&Path>) -> Result<Vec<u8>, Failure> {
    let mut script = Vec::new();
    let mut fill = |from: &mut dyn Read| {
        from.take(MOST_SETTING_BYTES as u64 + 1)
            .read_to_end(&mut script)
    };
    let filled = match path {
        Some(path) => File::open(path).and_then(|mut it| fill(&mut it)),
        None => fill(&mut io::stdin()),
    };
    let name = path.unwrap_or("standard input".as_ref()).display();
    filled.map_err(|error| Failure::usage(format_args!("Unable to open file {name}: {error}")))?;
    let (fault, fix) = match script.as_slice() {
        [] => (
            "Batch script is empty!",
            "name a script, or give a command with --wrap",
        ),
        [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] => (
            "Batch script starts with a byte order mark",
            "save it as plain UTF-8",
        ),
        _ if !script.starts_with(b"#!") => (
            "This does not look like a batch script",
            "its first line must be like #!/bin/bash; for a command use --wrap",
        ),
        _ if script.len() > MOST_SETTING_BYTES => (
            "Batch script is over 256 KiB",
            "move its data to a file of its own",
        ),
        _ if script.windows(2).any(|it| it == b"\r\n") => (
            "Batch script contains DOS line breaks (\\r\\n)",
            "convert it with `sed -i 's/\\r$//' FILE`",
        ),
        _ => return Ok(script),
    };
    Err(Failure::usage(fault).hint(fix))
}

/// The words of the `#SBATCH` lines before the first command.
pub fn directives(script: &[u8], ignores_others: bool) -> Result<Vec<OsString>, Failure> {
    let mut words = Vec::new();
    for (line, number) in script.split(|&it| it == b'\n').zip(1..) {
        let fault =
            |what: &str| Failure::new(BAD_FLAG, format_args!("line {number} of the script {what}"));
        if let Some(flags) = line.strip_prefix(b"#SBATCH") {
            let flags = shlex::split(&String::from_utf8_lossy(flags));
            words.extend(flags.ok_or_else(|| fault("has a quote that is not closed"))?);
        } else if !ignores_others && (line.starts_with(b"#PBS") || line.starts_with(b"#BSUB")) {
            return Err(fault("is for PBS or LSF")
                .hint("write it as #SBATCH, or pass over it with --ignore-pbs"));
        } else if line.trim_ascii().first().is_some_and(|&it| it != b'#') {
            break;
        }
    }
    Ok(words.into_iter().map(Into::into).collect())
}
