//! `aliquot board dump`

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use aliquot_client::{BoardRead, Client, GetBoardInfo};
use serde_json::json;

use crate::{Context, Failure, output};

const PIECE_BYTES: u32 = 16 * 1024;
const ATTEMPTS: u32 = 3;

/// Save the arbiter's flash to a file, for `aliquot board inspect`
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to write [default: standard output]
    file: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, context: &Context) -> Result<(), Failure> {
    let Some(path) = &args.file else {
        if context.json || std::io::stdout().is_terminal() {
            return Err(Failure::usage("a dump is binary, and needs a file")
                .hint("aliquot board dump ledger.bin"));
        }
        return output::bytes(&read_steady(&mut context.connect()?)?);
    };
    if path.exists() && !args.force {
        return Err(Failure::usage(format!("{} exists", path.display()))
            .hint("choose another name, or add --force"));
    }
    let cannot_write = |error| Failure::usage(format!("cannot write {}: {error}", path.display()));
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder).map_err(cannot_write)?;
    let image = read_steady(&mut context.connect()?)?;
    file.write_all(&image)
        .and_then(|()| file.as_file().sync_all())
        .map_err(cannot_write)?;
    file.persist(path)
        .map_err(|failure| cannot_write(failure.error))?;
    let value = json!({"file": path.display().to_string(), "bytes": image.len()});
    context.show(&value, || {
        format!("saved {} KiB to {}", image.len() / 1024, path.display())
    })
}

/// The arbiter goes on working meanwhile, so the flash is read again if a record was added.
fn read_steady(client: &mut Client) -> Result<Vec<u8>, Failure> {
    let mut attempts = 1;
    loop {
        let records = client.call(GetBoardInfo {})?.records;
        let image = read(client)?;
        if client.call(GetBoardInfo {})?.records == records {
            return Ok(image);
        }
        if attempts == ATTEMPTS {
            output::warning(
                "the ledger kept changing while it was read, so the dump's newest records may look damaged",
            );
            return Ok(image);
        }
        attempts += 1;
    }
}

fn read(client: &mut Client) -> Result<Vec<u8>, Failure> {
    let mut image = Vec::new();
    loop {
        let (offset, length) = (image.len() as u32, PIECE_BYTES);
        let piece =
            hex::decode(client.call(BoardRead { offset, length })?.hex).map_err(Failure::other)?;
        image.extend(&piece);
        if piece.len() < length as usize {
            return Ok(image);
        }
    }
}
