//! Sharing the screen's lines among the panes.

use aliquot_client::{Event, EventKind};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span, Text};

use super::dialog;
use super::screen::{Pane, Screen};
use crate::overview;
use crate::sections::{devices, leases, queues, sensors, summary};
use crate::table::{Column, Row, Table};
use crate::text::{clip, hanging, plain};
use crate::units;

/// Below this many lines the history goes, and below the second figure so do the blank lines.
const HEIGHT_FOR_HISTORY: usize = 20;
const HEIGHT_FOR_GAPS: usize = 30;
/// Events get no more lines than this until the other panes are shown in full.
const EVENT_LINES: usize = 2;

impl Screen {
    /// Draws it. `now_ms` is the time since 1970, from which events get their age.
    pub fn draw(&self, frame: &mut Frame<'_>, now_ms: u64, colour: bool) {
        let layout = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]);
        let [body, footer] = layout.areas(frame.area());
        let (width, height) = (usize::from(body.width), usize::from(body.height));

        let mut lines = self.heading(width, height);
        lines.extend(self.panes(
            now_ms,
            width,
            height.saturating_sub(lines.len()),
            height >= HEIGHT_FOR_GAPS,
        ));
        frame.render_widget(Text::from(lines), body);
        frame.render_widget(clip(self.footer(), width), footer);
        if let Some(open) = &self.dialog {
            dialog::draw(self, open, frame);
        }
        if !colour {
            for cell in &mut frame.buffer_mut().content {
                cell.set_fg(Color::Reset);
            }
        }
    }

    fn heading(&self, width: usize, height: usize) -> Vec<Line<'static>> {
        let mut lines = summary(&self.status, self.unlisted, width);
        lines.extend(crate::power::lines(self.power.as_ref(), width));
        lines.extend(overview::lines(&self.backlog, width));
        if let Some(reason) = &self.lost {
            let text = format!(
                "{}. Shown here is the last that was known.",
                reason.trim_end_matches('.')
            );
            lines.splice(
                1..1,
                hanging("no daemon: ".red().bold(), &text.into(), width),
            );
        }
        lines.truncate((height / 4).max(2));
        if height >= HEIGHT_FOR_HISTORY {
            lines.extend(self.history.lines(&self.status, width));
        }
        lines
    }

    fn panes(&self, now_ms: u64, width: usize, height: usize, gaps: bool) -> Vec<Line<'static>> {
        let tables = Pane::ALL.map(|pane| match pane {
            Pane::Devices => devices::table(&self.status, &self.gpu_uses, width),
            Pane::Sensors => sensors::table(&self.status, &self.shedding, width),
            Pane::Queues => queues::table(&self.status, width),
            Pane::Leases => leases::table(&self.status, &self.gpu_uses, width),
            Pane::Events => events(&self.events, now_ms, width),
        });
        let wanted = tables
            .each_ref()
            .map(|table| table.rows.iter().map(Vec::len).sum());
        let given = self.share(wanted, height, 1 + usize::from(gaps));
        let mut lines = Vec::new();
        for ((pane, table), room) in Pane::ALL.into_iter().zip(tables).zip(given) {
            if room > 0 {
                lines.extend(gaps.then(Line::default));
                lines.extend(window(
                    table,
                    self.rows[pane as usize],
                    pane == self.focus,
                    room,
                    width,
                ));
            }
        }
        lines
    }

    /// Deals the lines out in turns, starting with the focus, which gets two a turn. A pane's
    /// first line costs `overhead` more.
    fn share(&self, wanted: [usize; 5], height: usize, overhead: usize) -> [usize; 5] {
        let mut modest = wanted;
        if self.focus != Pane::Events {
            modest[Pane::Events as usize] = wanted[Pane::Events as usize].min(EVENT_LINES);
        }
        let (mut given, mut left) = ([0; 5], height);
        for wanted in [modest, wanted] {
            for _ in 0..height {
                for pane in [self.focus]
                    .into_iter()
                    .chain(Pane::ALL)
                    .map(|pane| pane as usize)
                {
                    let cost = if given[pane] == 0 { 1 + overhead } else { 1 };
                    if given[pane] < wanted[pane] && cost <= left {
                        given[pane] += 1;
                        left -= cost;
                    }
                }
            }
        }
        given
    }

    fn footer(&self) -> Line<'static> {
        let keys = [
            ("↑↓", "choose"),
            ("Enter", "inspect"),
            ("r", "release"),
            ("Tab", "next list"),
            ("?", "help"),
            ("q", "quit"),
        ];
        match &self.message {
            Some(Ok(text)) => plain(text).bold().into(),
            Some(Err(text)) => Line::from(vec!["error: ".red().bold(), plain(text).into()]),
            None => keys
                .iter()
                .flat_map(|(key, does)| [key.bold(), format!(" {does}   ").dim()])
                .collect(),
        }
    }
}

/// The header, and as many lines as there is room for, with the chosen row among them.
fn window(
    table: Table,
    chosen: usize,
    focused: bool,
    room: usize,
    width: usize,
) -> Vec<Line<'static>> {
    let Table { header, mut rows } = table;
    let start: usize = rows[..chosen].iter().map(Vec::len).sum();
    let skip = (start + rows[chosen].len()).saturating_sub(room).min(start);
    let total: usize = rows.iter().map(Vec::len).sum();
    let place = if total > room {
        format!(" {}/{}", chosen + 1, rows.len())
    } else {
        String::new()
    };
    if focused {
        let line = &mut rows[chosen][0];
        *line = Line::from(format!("{line}{}", blanks(line, width))).reversed();
    }
    let mut header = clip(header, width.saturating_sub(place.len()));
    header.push_span(blanks(&header, width.saturating_sub(place.len())));
    header.push_span(place.dim());
    let shown = rows.into_iter().flatten().skip(skip).take(room);
    [header.underlined()].into_iter().chain(shown).collect()
}

fn blanks(line: &Line<'_>, width: usize) -> String {
    " ".repeat(width.saturating_sub(line.width()))
}

fn events(events: &[Event], now_ms: u64, width: usize) -> Table {
    const COLUMNS: [Column; 2] = [Column::right("AGO"), Column::left("EVENT").cut_to(5)];
    let rows = events.iter().map(|event| {
        let message = Span::raw(event.message.clone());
        Row::default()
            .cell(units::time(now_ms.saturating_sub(event.time_ms)).dim())
            .cell(match event.kind {
                EventKind::Brake | EventKind::Overuse | EventKind::Preempting => message.red(),
                EventKind::Device | EventKind::Reset | EventKind::Link => message.yellow(),
                _ => message,
            })
    });
    Table::new(&COLUMNS, rows, width)
}
