//! A table that fits itself to a width.
//!
//! A column with nothing in it is left out. If the rest are still too wide, the widest of those
//! that may be cut gives way first; and if that cannot be enough, optional columns go.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use crate::text::{clip, clip_id, hanging, plain};

const GAP: usize = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    title: &'static str,
    right: bool,
    holds_ids: bool,
    /// How narrow it may be cut; `None` if it may not.
    least: Option<usize>,
    /// Optional columns go in this order, lowest first.
    drop_order: Option<u8>,
}

impl Column {
    pub(crate) const fn left(title: &'static str) -> Self {
        Self {
            title,
            right: false,
            holds_ids: false,
            least: None,
            drop_order: None,
        }
    }

    pub(crate) const fn right(title: &'static str) -> Self {
        Self {
            right: true,
            ..Self::left(title)
        }
    }

    pub(crate) const fn ids(title: &'static str) -> Self {
        Self {
            holds_ids: true,
            ..Self::left(title)
        }
    }

    pub(crate) const fn cut_to(self, least: usize) -> Self {
        Self {
            least: Some(least),
            ..self
        }
    }

    pub(crate) const fn optional(self, drop_order: u8) -> Self {
        Self {
            drop_order: Some(drop_order),
            ..self
        }
    }
}

/// One thing in a table: a cell for each column, and notes to go under them.
#[derive(Debug, Default)]
pub(crate) struct Row {
    cells: Vec<Line<'static>>,
    notes: Vec<Span<'static>>,
}

impl Row {
    pub(crate) fn cell(mut self, cell: impl Into<Line<'static>>) -> Self {
        let mut cell = cell.into();
        for span in &mut cell.spans {
            span.content = plain(&span.content).into();
        }
        self.cells.push(cell);
        self
    }

    /// Unlike `Line::from`, this keeps a line break in the text, to be shown as `\n`.
    pub(crate) fn text(self, text: impl Into<String>) -> Self {
        self.cell(Span::raw(text.into()))
    }

    pub(crate) fn maybe(self, text: Option<String>) -> Self {
        self.text(text.unwrap_or_default())
    }

    pub(crate) fn notes(mut self, notes: impl IntoIterator<Item = Span<'static>>) -> Self {
        self.notes.extend(notes);
        self
    }
}

/// A table that has been laid out.
#[derive(Debug, Default)]
pub(crate) struct Table {
    pub(crate) header: Line<'static>,
    /// The lines of each row.
    pub(crate) rows: Vec<Vec<Line<'static>>>,
}

impl Table {
    pub(crate) fn new(
        columns: &[Column],
        rows: impl IntoIterator<Item = Row>,
        width: usize,
    ) -> Self {
        let rows: Vec<Row> = rows.into_iter().collect();
        let widths = fit(columns, &rows, width);
        let titles = columns
            .iter()
            .map(|column| Line::from(column.title.bold()))
            .collect();
        let rows = rows.into_iter().map(|row| {
            let notes = row
                .notes
                .iter()
                .flat_map(|note| hanging("  ↳ ".dim(), note, width));
            [join(columns, &widths, row.cells, width)]
                .into_iter()
                .chain(notes)
                .collect()
        });
        Self {
            header: join(columns, &widths, titles, width),
            rows: rows.collect(),
        }
    }

    /// All its lines, or none if it has no rows.
    pub(crate) fn into_lines(self) -> Vec<Line<'static>> {
        let header = (!self.rows.is_empty()).then_some(self.header);
        header
            .into_iter()
            .chain(self.rows.into_iter().flatten())
            .collect()
    }
}

/// The width of each column, which is zero for one that is left out.
fn fit(columns: &[Column], rows: &[Row], width: usize) -> Vec<usize> {
    let natural = |(index, column): (usize, &Column)| {
        let widest = rows
            .iter()
            .map(|row| row.cells[index].width())
            .max()
            .unwrap_or(0);
        if widest == 0 {
            0
        } else {
            widest.max(column.title.len())
        }
    };
    let mut widths: Vec<usize> = columns.iter().enumerate().map(natural).collect();
    let total = |widths: &[usize]| {
        let shown = widths.iter().filter(|&&width| width > 0);
        shown
            .map(|width| width + GAP)
            .sum::<usize>()
            .saturating_sub(GAP)
    };
    let least = |widths: &[usize]| -> Vec<usize> {
        let pairs = columns.iter().zip(widths);
        pairs
            .map(|(column, &width)| column.least.map_or(width, |least| least.min(width)))
            .collect()
    };
    let mut optional: Vec<usize> = (0..columns.len()).collect();
    optional.retain(|&index| columns[index].drop_order.is_some());
    optional.sort_by_key(|&index| columns[index].drop_order);
    for index in optional {
        if total(&least(&widths)) > width {
            widths[index] = 0;
        }
    }
    let least = least(&widths);
    widths
        .iter_mut()
        .for_each(|column| *column = width.min(*column));
    while total(&widths) > width
        && let Some(index) = (0..columns.len())
            .filter(|&i| widths[i] > least[i])
            .max_by_key(|&i| widths[i])
    {
        widths[index] -= 1;
    }
    widths
}

fn join(
    columns: &[Column],
    widths: &[usize],
    cells: Vec<Line<'static>>,
    width: usize,
) -> Line<'static> {
    let (mut spans, mut blanks) = (Vec::new(), 0);
    let shown = columns
        .iter()
        .zip(widths)
        .zip(cells)
        .filter(|&((_, &room), _)| room > 0);
    for ((column, &room), cell) in shown {
        let cell = if column.holds_ids {
            clip_id(cell, room)
        } else {
            clip(cell, room)
        };
        let spare = room.saturating_sub(cell.width());
        let (before, after) = if column.right { (spare, 0) } else { (0, spare) };
        blanks += before;
        // Blanks are held back until text follows, so that no line ends in them.
        if cell.width() > 0 {
            spans.push(Span::raw(" ".repeat(std::mem::take(&mut blanks))));
            spans.extend(cell.spans);
        }
        blanks += after + GAP;
    }
    clip(Line::from(spans), width)
}
