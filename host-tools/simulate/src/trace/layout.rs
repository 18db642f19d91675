//! Tells which kind of table a file holds.

use aliquot_config::text::quoted;

use super::columns::{Column, Rename, SKIP};
use super::remarks::Remarks;
use super::table::Table;
use super::{Trace, TraceError, alibaba, helios, plain, sacct, swf};

/// The longest line of a table.
const MAX_LINE_MIB: usize = 1;

/// One kind of table.
pub struct Layout {
    pub columns: &'static [Column],
    pub read: fn(&Table<'_>, &mut Trace, &mut Remarks) -> Result<(), TraceError>,
}

pub fn read(
    text: &str,
    renames: &[Rename],
    trace: &mut Trace,
    remarks: &mut Remarks,
) -> Result<(), TraceError> {
    if let Some(index) = text.lines().position(|it| it.len() > MAX_LINE_MIB << 20) {
        let why =
            format!("it is longer than the limit of {MAX_LINE_MIB} MiB; give each job a line");
        return Err(TraceError::at(index + 1, why));
    }
    let (numbers, unaligned) = (swf::as_rows(text)?, sacct::unaligned(text));
    let (table, layout) = match &numbers {
        Some(rows) => (
            Table::with_header(&swf::HEADER, rows, swf::LAYOUT.columns, renames),
            &swf::LAYOUT,
        ),
        None => recognise(unaligned.as_deref().unwrap_or(text), renames)?,
    };
    table.check(renames)?;
    trace.notes.extend(table.notes());
    (layout.read)(&table, trace, remarks)
}

fn recognise<'a>(
    text: &'a str,
    renames: &[Rename],
) -> Result<(Table<'a>, &'static Layout), TraceError> {
    let ours = Table::find(text, plain::LAYOUT.columns, renames);
    let ours_has = |name| ours.as_ref().is_some_and(|table| table.has(name));
    let known = ours.as_ref().map_or(0, Table::known_count);
    let theirs = |layout: &'static Layout, is_it: &dyn Fn(&Table<'_>) -> bool| {
        let table = Table::find(text, layout.columns, renames)?;
        is_it(&table).then_some((table, layout))
    };
    let is_whole = ours_has("duration") && ours_has("gpu");
    let is_timed = ours_has("duration") && renames.iter().all(|it| it.ours == SKIP);
    theirs(&alibaba::LAYOUT, &|table| {
        table.known_count() > known && !table.is_renamed("duration")
    })
    .or_else(|| theirs(&helios::LAYOUT, &helios::is_header))
    .or_else(|| {
        theirs(&sacct::LAYOUT, &|table| match sacct::has_resources(table) {
            true => !(is_whole && is_timed),
            false => !is_whole && !is_timed && sacct::is_header(table),
        })
    })
    .or(ours.map(|table| (table, &plain::LAYOUT)))
    .ok_or_else(|| no_header(text))
}

fn no_header(text: &str) -> TraceError {
    const EXAMPLE: &str = "a trace starts with a header such as job,queue,submit,duration,gpu";
    const FIX: &str = "add one, or name its columns with --column submit=NAME and so on";
    match (1..).zip(text.lines()).find(|it| !it.1.trim().is_empty()) {
        Some((number, line)) => {
            TraceError::at(number, format!("{EXAMPLE}, not {}; {FIX}", quoted(line)))
        }
        None => TraceError(format!("the file is empty; {EXAMPLE}")),
    }
}
