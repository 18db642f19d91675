//! Finds the table in a CSV file as a spreadsheet or a person saved it.

use aliquot_config::suggest;
use aliquot_config::text::quoted;
use csv::StringRecord;

use super::TraceError;
use super::number::Notation;

/// How far down the header may be.
const MOST_LINES_ABOVE: usize = 100;
const SEPARATORS: [u8; 4] = *b",;\t|";

/// A column that a format knows: its name, then other names for it, all in [`fold`]ed form.
pub struct Column {
    pub names: &'static [&'static str],
    pub kind: Kind,
    pub required: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    /// Starts with a number, in the file's notation.
    Number,
}

impl Column {
    pub const fn required(names: &'static [&'static str], kind: Kind) -> Self {
        Self {
            names,
            kind,
            required: true,
        }
    }

    pub const fn optional(names: &'static [&'static str], kind: Kind) -> Self {
        Self {
            names,
            kind,
            required: false,
        }
    }

    fn is_named(&self, folded: &str) -> bool {
        self.names.contains(&folded)
    }
}

/// A header and the text below it.
pub struct Table<'a> {
    columns: &'static [Column],
    header: Vec<String>,
    header_line: usize,
    separator: u8,
    body: &'a str,
}

/// One row of data, read by the names of its columns.
pub struct Row<'a> {
    pub line: usize,
    cells: &'a StringRecord,
    positions: &'a [(&'static str, usize)],
    notation: Notation,
}

impl<'a> Table<'a> {
    /// Takes the line near the top that names most of `columns`, if it names at least two.
    pub fn find(text: &'a str, columns: &'static [Column]) -> Option<Self> {
        let mut best: Option<Self> = None;
        let mut end = 0;
        for (index, line) in text
            .split_inclusive('\n')
            .take(MOST_LINES_ABOVE)
            .enumerate()
        {
            end += line.len();
            for separator in SEPARATORS {
                let table = Self {
                    columns,
                    header: split(line, separator),
                    header_line: index + 1,
                    separator,
                    body: &text[end..],
                };
                if table.known_count() > best.as_ref().map_or(1, Self::known_count) {
                    best = Some(table);
                }
            }
        }
        best
    }

    /// How many of the header's cells name a known column.
    pub fn known_count(&self) -> usize {
        self.header
            .iter()
            .filter(|name| self.column(name).is_some())
            .count()
    }

    /// A note for each column that is not read.
    pub fn ignored(&self) -> impl Iterator<Item = String> {
        let unknown = self
            .header
            .iter()
            .filter(|name| !name.is_empty() && self.column(name).is_none());
        unknown.map(|name| {
            let known = self.columns.iter().map(|column| column.names[0]);
            let hint =
                suggest::closest(name, known).map(|near| format!("; did you mean {near:?}?"));
            format!(
                "column {} is not used{}",
                quoted(name),
                hint.unwrap_or_default()
            )
        })
    }

    /// Calls `each` on every row that is not blank.
    pub fn for_each_row(
        &self,
        mut each: impl FnMut(&Row<'_>) -> Result<(), TraceError>,
    ) -> Result<(), TraceError> {
        let positions = self.positions()?;
        let notation = self.notation()?;
        self.for_each_record(|line, cells| {
            each(&Row {
                line,
                cells,
                positions: &positions,
                notation,
            })
        })
    }

    fn column(&self, name: &str) -> Option<&'static Column> {
        let folded = fold(name);
        self.columns.iter().find(|column| column.is_named(&folded))
    }

    fn positions(&self) -> Result<Vec<(&'static str, usize)>, TraceError> {
        let mut positions = Vec::new();
        for column in self.columns {
            let name = column.names[0];
            let mut found =
                (self.header.iter().enumerate()).filter(|(_, cell)| column.is_named(&fold(cell)));
            match (found.next(), found.next()) {
                (Some((_, first)), Some((_, second))) => {
                    let why =
                        format!("columns {first:?} and {second:?} both give {name:?}; remove one");
                    return Err(TraceError::at(self.header_line, why));
                }
                (Some((position, _)), None) => positions.push((name, position)),
                (None, _) if column.required => return Err(self.missing(name)),
                (None, _) => {}
            }
        }
        Ok(positions)
    }

    fn missing(&self, name: &str) -> TraceError {
        let unknown = self
            .header
            .iter()
            .map(String::as_str)
            .filter(|cell| self.column(cell).is_none());
        let hint =
            suggest::closest(name, unknown).map(|near| format!("; should {near:?} be that?"));
        TraceError::at(
            self.header_line,
            format!(
                "the header has no column {name:?}{}",
                hint.unwrap_or_default()
            ),
        )
    }

    /// Learns from the whole file whether `1,500` is one and a half.
    fn notation(&self) -> Result<Notation, TraceError> {
        let numeric = |name: &String| {
            self.column(name)
                .is_some_and(|column| column.kind == Kind::Number)
        };
        let numeric: Vec<bool> = self.header.iter().map(numeric).collect();
        let mut notation = Notation::new(self.separator);
        self.for_each_record(|_, cells| {
            for (cell, _) in cells.iter().zip(&numeric).filter(|&(_, &numeric)| numeric) {
                notation.learn(tidy(cell));
            }
            Ok(())
        })?;
        Ok(notation)
    }

    fn for_each_record(
        &self,
        mut each: impl FnMut(usize, &StringRecord) -> Result<(), TraceError>,
    ) -> Result<(), TraceError> {
        let width = self
            .header
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |last| last + 1);
        let mut reader = reader(self.body, self.separator);
        let mut cells = StringRecord::new();
        loop {
            // The reader skips empty lines, but reports the position from before them.
            let before = reader.position();
            let rest = &self.body.as_bytes()[before.byte() as usize..];
            let skipped = rest.iter().take_while(|&&byte| byte == b'\n').count();
            let line = self.header_line + before.line() as usize + skipped;
            if !reader
                .read_record(&mut cells)
                .map_err(|error| TraceError::at(line, error))?
            {
                return Ok(());
            }
            // The reader takes all the rest of the file for one cell after a quote with no end.
            let raw = &rest[..rest.len() - (self.body.len() - reader.position().byte() as usize)];
            if cells.iter().any(|cell| cell.contains('\n'))
                && raw.iter().filter(|&&byte| byte == b'"').count() % 2 == 1
            {
                return Err(TraceError::at(line, "a quote in this row is never closed"));
            }
            let filled = |cell: &str| !tidy(cell).is_empty();
            if !cells.iter().any(filled) || (cells.len() == 1 && cells[0].starts_with(['#', '`'])) {
                continue;
            }
            if cells.len() < width || cells.iter().skip(self.header.len()).any(filled) {
                return Err(TraceError::at(line, self.wrong_width(cells.len(), width)));
            }
            each(line, &cells)?;
        }
    }

    fn wrong_width(&self, found: usize, width: usize) -> String {
        let cause = match self.separator {
            b',' if found > width => "a value that holds a comma needs quotes",
            _ => "every row needs a cell for each column, even an empty one",
        };
        format!("this row has {found} cells and the header has {width}; {cause}")
    }
}

impl Row<'_> {
    /// The cells that are not empty.
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(tidy).filter(|cell| !cell.is_empty())
    }

    /// The cell in the column with this name, unless there is no such column or the cell is empty.
    pub fn text(&self, column: &str) -> Option<&str> {
        let &(_, position) = self.positions.iter().find(|&&(name, _)| name == column)?;
        Some(tidy(&self.cells[position])).filter(|cell| !cell.is_empty())
    }

    /// Puts the cell's number in plain notation and gives it to `parse`.
    pub fn number<T, E: ToString>(
        &self,
        column: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, TraceError> {
        let read = |cell| parse(&self.notation.plain(cell)?).map_err(|error| error.to_string());
        self.text(column)
            .map(read)
            .transpose()
            .map_err(|why| self.error(column, why))
    }

    /// As [`number`](Self::number), for a cell that must be filled.
    pub fn required<T, E: ToString>(
        &self,
        column: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, TraceError> {
        self.number(column, parse)?
            .ok_or_else(|| self.error(column, "the cell is empty, and a job needs it"))
    }

    pub fn error(&self, column: &str, why: impl std::fmt::Display) -> TraceError {
        TraceError::at(self.line, format!("column {column:?}: {why}"))
    }
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .has_headers(false)
        .flexible(true)
        .delimiter(separator);
    builder.from_reader(text.as_bytes())
}

fn split(line: &str, separator: u8) -> Vec<String> {
    if !line.as_bytes().contains(&separator) {
        return Vec::new();
    }
    let record = reader(line, separator)
        .records()
        .next()
        .and_then(Result::ok);
    record
        .iter()
        .flatten()
        .map(|cell| tidy(cell).to_owned())
        .collect()
}

/// Drops stray spaces, and the quotes that a space after the separator hides from the reader.
fn tidy(cell: &str) -> &str {
    let cell = cell.trim();
    let unquoted = cell
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    unquoted.map_or(cell, str::trim)
}

/// `GPU Mem`, `gpu_mem` and `gpu-mem` are one name.
fn fold(name: &str) -> String {
    name.to_lowercase().replace([' ', '_'], "-")
}
