//! Finds the table in a CSV file as a spreadsheet or a person saved it.

use aliquot_config::suggest;
use aliquot_config::text::quoted;
use csv::StringRecord;

use super::TraceError;
use super::columns::{self, Column, Kind, Rename, SKIP, fold};
use super::number::Notation;

/// How far down the header may be.
pub const MOST_LINES_ABOVE: usize = 100;
/// A longer line is not taken for the header.
const LONGEST_HEADER: usize = 64 << 10;
const SEPARATORS: [u8; 4] = *b",;\t|";

/// A header and the text below it.
#[derive(Clone)]
pub struct Table<'a> {
    columns: &'static [Column],
    header: Vec<String>,
    /// What each cell of the header stands for.
    roles: Vec<Option<&'static Column>>,
    renamed: Vec<&'static str>,
    header_line: usize,
    separator: u8,
    has_quoting: bool,
    body: &'a str,
}

/// One row of data, read by our names for its columns.
pub struct Row<'a> {
    pub line: usize,
    cells: &'a StringRecord,
    header: &'a [String],
    positions: &'a [(&'static str, usize)],
    notation: Notation,
}

impl<'a> Table<'a> {
    /// Takes the line near the top that names most of `columns`, if it names at least two.
    pub fn find(text: &'a str, columns: &'static [Column], renames: &[Rename]) -> Option<Self> {
        let mut best: Option<Self> = None;
        let mut end = 0;
        for (header_line, line) in (1..=MOST_LINES_ABOVE).zip(text.split_inclusive('\n')) {
            end += line.len();
            for separator in SEPARATORS {
                let table = Self {
                    header_line,
                    separator,
                    ..Self::with_header(&split(line, separator), &text[end..], columns, renames)
                };
                if table.known_count() > best.as_ref().map_or(1, Self::known_count) {
                    best = Some(table);
                }
            }
        }
        best
    }

    /// For a `body` with bars between its cells and no header of its own.
    pub fn with_header(
        header: &[impl AsRef<str>],
        body: &'a str,
        columns: &'static [Column],
        renames: &[Rename],
    ) -> Self {
        let header: Vec<String> = header.iter().map(|it| it.as_ref().to_owned()).collect();
        let role = |heading: &String| columns::role(heading, columns, renames);
        Self {
            columns,
            roles: header.iter().map(role).collect(),
            renamed: renames.iter().map(|it| it.ours).collect(),
            header,
            header_line: 0,
            separator: b'|',
            has_quoting: true,
            body,
        }
    }

    /// For the output of a program that puts bars between cells, and quotes nothing.
    pub fn without_quoting(&self) -> Self {
        Self {
            has_quoting: self.separator != b'|',
            ..self.clone()
        }
    }

    /// How many of the header's cells name a known column.
    pub fn known_count(&self) -> usize {
        self.roles.iter().flatten().count()
    }

    /// What the file calls the column that we call `name`.
    pub fn heading(&self, name: &str) -> Option<&str> {
        Some(&self.header[self.giving(name).next()?])
    }

    pub fn has(&self, name: &str) -> bool {
        self.heading(name).is_some()
    }

    pub fn has_heading(&self, folded: &str) -> bool {
        self.header.iter().any(|heading| fold(heading) == folded)
    }

    pub fn is_renamed(&self, name: &str) -> bool {
        self.renamed.contains(&name)
    }

    /// The headings of the columns that are not read.
    pub fn unused(&self) -> impl Iterator<Item = &str> {
        (self.header.iter().zip(&self.roles))
            .filter(|(heading, role)| !heading.is_empty() && role.is_none())
            .map(|(heading, _)| heading.as_str())
    }

    /// A note for each of them.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.unused().map(|heading| {
            let absent = self.columns.iter().filter(|it| !self.has(it.name));
            let known = absent.filter_map(|column| column.headings.first().copied());
            let more = match suggest::closest(heading, known) {
                _ if columns::limits_placement(heading) => {
                    "; if it limits where jobs may run, real waits may be longer".into()
                }
                Some(near) => format!("; did you mean {near:?}?"),
                None => String::new(),
            };
            format!("column {} is not used{more}", quoted(heading))
        })
    }

    /// Makes sure that each of `renames` has taken effect, and that no column is missing.
    pub fn check(&self, renames: &[Rename]) -> Result<(), TraceError> {
        for (index, Rename { ours, theirs }) in renames.iter().enumerate() {
            let why = if !self.has_heading(&fold(theirs)) {
                let hint = suggest::hint(theirs, self.header.iter().map(String::as_str));
                format!("the file has no such column; {hint}")
            } else if renames[..index]
                .iter()
                .any(|it| fold(&it.theirs) == fold(theirs))
            {
                "that column is named twice; leave one out".into()
            } else if !self.has(ours) {
                format!("this layout takes no {ours:?} from a column; leave it out")
            } else {
                continue;
            };
            let rename = quoted(&format!("{ours}={theirs}"));
            return Err(TraceError(format!("--column {rename}: {why}")));
        }
        self.positions().map(drop)
    }

    pub fn error(&self, why: impl std::fmt::Display) -> TraceError {
        TraceError::at(self.header_line.max(1), why)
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
                header: &self.header,
                positions: &positions,
                notation,
            })
        })
    }

    /// Where the columns are that give `name`.
    fn giving(&self, name: &str) -> impl Iterator<Item = usize> {
        (0..self.roles.len()).filter(move |&at| self.roles[at].is_some_and(|it| it.name == name))
    }

    fn positions(&self) -> Result<Vec<(&'static str, usize)>, TraceError> {
        let mut positions = Vec::new();
        for &Column { name, required, .. } in self.columns.iter().filter(|it| it.name != SKIP) {
            let mut found = self.giving(name);
            match (found.next(), found.next()) {
                (Some(first), Some(second)) => {
                    let (first, second) = (&self.header[first], &self.header[second]);
                    return Err(self.error(format!(
                        "columns {first:?} and {second:?} both give {name:?}; remove one, or choose with --column {name}=NAME"
                    )));
                }
                (Some(position), None) => positions.push((name, position)),
                (None, _) if required => return Err(self.missing(name)),
                (None, _) => {}
            }
        }
        Ok(positions)
    }

    fn missing(&self, name: &str) -> TraceError {
        let hint = match suggest::closest(name, self.unused()) {
            Some(near) => format!("; should {near:?} be that?"),
            None if format!("{name}=NAME").parse::<Rename>().is_ok() => {
                format!("; name it with --column {name}=NAME")
            }
            None => String::new(),
        };
        self.error(format!("the header has no column {name:?}{hint}"))
    }

    /// Learns from the whole file whether `1,500` is one and a half.
    fn notation(&self) -> Result<Notation, TraceError> {
        let is_numeric = |role: &Option<&Column>| role.is_some_and(|it| it.kind == Kind::Number);
        let numeric: Vec<bool> = self.roles.iter().map(is_numeric).collect();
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
        let mut reader = reader(self.body, self.separator, self.has_quoting);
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
        Some(tidy(&self.cells[self.position(column)?])).filter(|cell| !cell.is_empty())
    }

    fn position(&self, column: &str) -> Option<usize> {
        let found = self.positions.iter().find(|&&(name, _)| name == column);
        found.map(|&(_, position)| position)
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
        let heading = self.position(column).map_or(column, |at| &self.header[at]);
        TraceError::at(self.line, format!("column {}: {why}", quoted(heading)))
    }
}

fn reader(text: &str, separator: u8, has_quoting: bool) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .has_headers(false)
        .flexible(true)
        .quoting(has_quoting)
        .delimiter(separator);
    builder.from_reader(text.as_bytes())
}

fn split(line: &str, separator: u8) -> Vec<String> {
    if line.len() > LONGEST_HEADER || !line.as_bytes().contains(&separator) {
        return Vec::new();
    }
    let record = reader(line, separator, true)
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
