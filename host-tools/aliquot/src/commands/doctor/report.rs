//! The findings of `doctor`, as text and as JSON.

use std::fmt::{Display, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::output;

/// The columns before a finding's message.
const INDENT: usize = 19;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    result: Verdict,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether nothing failed.
    pub ok: bool,
    checks: Vec<Finding>,
}

impl Default for Report {
    fn default() -> Self {
        let (ok, checks) = (true, Vec::new());
        Self { ok, checks }
    }
}

impl Report {
    pub fn pass(&mut self, check: &'static str, message: impl Display) {
        self.add(check, Verdict::Ok, message, None);
    }

    pub fn warn(&mut self, check: &'static str, message: impl Display, fix: impl Display) {
        self.add(check, Verdict::Warn, message, Some(fix.to_string()));
    }

    pub fn fail(&mut self, check: &'static str, message: impl Display, fix: impl Display) {
        self.ok = false;
        self.add(check, Verdict::Fail, message, Some(fix.to_string()));
    }

    fn add(
        &mut self,
        check: &'static str,
        result: Verdict,
        text: impl Display,
        fix: Option<String>,
    ) {
        self.checks.push(Finding {
            check,
            result,
            message: text.to_string(),
            fix,
        });
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for finding in &self.checks {
            let (word, colour) = match finding.result {
                Verdict::Ok => ("ok", AnsiColor::Green),
                Verdict::Warn => ("warn", AnsiColor::Yellow),
                Verdict::Fail => ("FAIL", AnsiColor::Red),
            };
            let style = match output::colour() {
                true => colour.on_default().bold(),
                false => Style::new(),
            };
            let (check, message) = (finding.check, wrap(&finding.message));
            let _ = writeln!(text, "{style}{word:<5}{style:#} {check:<12} {message}");
            if let Some(fix) = &finding.fix {
                let _ = writeln!(text, "{:INDENT$}{}", "", wrap(&format!("fix: {fix}")));
            }
        }
        text
    }
}

/// Plain text, broken between words to fit the terminal if there is one.
fn wrap(message: &str) -> String {
    let room = output::width().map_or(usize::MAX, |width| usize::from(width).max(50) - INDENT);
    let (mut text, mut used) = (String::new(), 0);
    for word in message.split_whitespace() {
        let length = word.chars().count();
        if used > 0 && used + 1 + length > room {
            let _ = write!(text, "\n{:INDENT$}", "");
            used = 0;
        } else if used > 0 {
            text.push(' ');
            used += 1;
        }
        text.push_str(&word.replace(char::is_control, "?"));
        used += length;
    }
    text
}
