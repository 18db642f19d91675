//! `aliquot logs`. It reads the files itself, so it shows only what the caller may read.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use aliquot_logic::backlog::{JobId, Row};
use serde_json::json;

use crate::session::Session;
use crate::{Context, Failure, backlog, output};

/// How often a log that is followed is looked at.
const PAUSE: Duration = Duration::from_millis(200);

/// Print a submitted job's output
///
/// An array's logs are printed one after another. With --json each piece of output is one line.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  aliquot logs j17_3 --follow")]
pub struct Args {
    /// The job, or one task of an array
    job: JobId,

    /// Go on printing until it has ended
    #[arg(short, long)]
    follow: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let mut session = Session::open(context)?;
    let rows = backlog::list(&mut session, &backlog::listing_of(args.job, true))?;
    let is_array = rows.len() > 1;
    // Tasks may share a file.
    let mut printed: HashMap<PathBuf, u64> = HashMap::new();
    for mut row in rows {
        let path = PathBuf::from(OsString::from(row.log.clone().unwrap_or_default()));
        let offset = printed.entry(path.clone()).or_default();
        let mut title = (is_array && !context.json).then(|| format!("==> {} <==", row.job));
        loop {
            let file = File::open(&path).and_then(|mut file| {
                // A log that was emptied or replaced is printed from its start.
                if file.metadata()?.len() < *offset {
                    *offset = 0;
                }
                file.seek(SeekFrom::Start(*offset)).map(|_| file)
            });
            match file {
                Ok(file) if row.tries > 0 => *offset += print(file, &row, &mut title, context)?,
                Err(error)
                    if row.tries > 0
                        && (row.state.is_over() || error.kind() != io::ErrorKind::NotFound) =>
                {
                    let status = if error.kind() == io::ErrorKind::PermissionDenied {
                        77
                    } else {
                        1
                    };
                    let message = format!("cannot read {}: {error}", path.display());
                    if !is_array || status == 77 {
                        return Err(
                            Failure::new(status, message).hint(aliquot_view::job_in_words(&row))
                        );
                    }
                    output::warning(message);
                }
                _ => {}
            }
            if !args.follow || row.state.is_over() {
                break;
            }
            row = backlog::row_of(&mut session, row.job)?;
            if !row.state.is_over() {
                thread::sleep(PAUSE);
            }
        }
        if row.tries == 0 && !is_array {
            output::note(format_args!(
                "there is no output: {}",
                aliquot_view::job_in_words(&row)
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the rest of `file`, after `title` if there is any, and gives the number of its bytes.
fn print(
    mut file: File,
    row: &Row,
    title: &mut Option<String>,
    context: &Context,
) -> Result<u64, Failure> {
    let (mut total, mut piece) = (0, Vec::new());
    while file.by_ref().take(1 << 20).read_to_end(&mut piece)? > 0 {
        title.take().map_or(Ok(()), output::line)?;
        match context.json {
            true => output::json(
                &json!({"job": row.job, "log": row.log, "text": String::from_utf8_lossy(&piece)}),
            )?,
            false => output::bytes(&piece)?,
        }
        total += piece.len() as u64;
        piece.clear();
    }
    Ok(total)
}
