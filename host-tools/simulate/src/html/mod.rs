//! One self-contained page: tables and inline SVG, with no script and nothing to fetch.

mod allocation;
mod waits;

use crate::outcome::Run;
use crate::summary::{self, Grid};
use crate::words::plain;

/// The report for a browser. `title` names the trace, and `notes` go at the foot.
pub fn html_report(title: &str, notes: &[String], runs: &[Run]) -> String {
    let title = escape(title);
    let mut body = format!(
        "<h1>Simulation of {title}</h1>\n{}",
        table(&summary::totals(runs))
    );
    body += "<h2>Allocation by queue</h2>\n";
    body += &allocation::charts(runs);
    body += "<h2>Waits</h2>\n";
    body += &waits::chart(runs);
    body += &table(&summary::queues(runs));
    for run in runs {
        body += &list(
            &format!("Could never run under {}", run.config),
            summary::refusals(run),
        );
    }
    let warnings = runs.iter().flat_map(|run| {
        run.warnings
            .iter()
            .map(|warning| format!("{}: {warning}", run.config))
    });
    body += &list("Notes", notes.iter().cloned().chain(warnings).collect());
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Simulation of {title}</title>
<style>
{style}</style>
</head>
<body>
{body}</body>
</html>
"#,
        style = include_str!("style.css")
    )
}

fn table(grid: &Grid) -> String {
    let mut html = String::from("<div class=\"scroll\"><table>\n");
    for (index, row) in grid.rows.iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        html += "<tr>";
        for (column, cell) in row.iter().enumerate() {
            let class = if column < grid.labels {
                " class=\"label\""
            } else {
                ""
            };
            html += &format!("<{tag}{class}>{}</{tag}>", escape(cell));
        }
        html += "</tr>\n";
    }
    html + "</table></div>\n"
}

fn list(heading: &str, items: Vec<String>) -> String {
    if items.is_empty() {
        return String::new();
    }
    let items: String = items
        .iter()
        .map(|item| format!("<li>{}</li>\n", escape(item)))
        .collect();
    format!("<h2>{}</h2>\n<ul>\n{items}</ul>\n", escape(heading))
}

/// Every name from a file passes through here.
fn escape(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
        ('\'', "&#39;"),
    ];
    entities
        .iter()
        .fold(plain(text), |text, &(special, entity)| {
            text.replace(special, entity)
        })
}

/// The width of every chart, in its own units.
const WIDTH: f64 = 900.0;

fn svg(label: &str, height: f64, content: &str) -> String {
    let label = escape(label);
    format!(
        "<div class=\"scroll\"><svg viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" aria-label=\"{label}\">\n{content}</svg></div>\n"
    )
}

fn line(class: &str, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) -> String {
    format!(
        "<line class=\"{class}\" x1=\"{x1:.1}\" y1=\"{y1:.1}\" x2=\"{x2:.1}\" y2=\"{y2:.1}\"/>\n"
    )
}

/// `anchor` is `start`, `middle` or `end`.
fn label((x, y): (f64, f64), anchor: &str, text: &str) -> String {
    format!(
        "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>\n",
        escape(text)
    )
}

/// A key to the classes that colour a chart.
fn legend<'a>(entries: impl Iterator<Item = (String, &'a str)>) -> String {
    let entry = |(class, name)| format!("<span><i class=\"{class}\"></i>{}</span>", escape(name));
    format!(
        "<p class=\"legend\">{}</p>\n",
        entries.map(entry).collect::<Vec<_>>().join(" ")
    )
}
