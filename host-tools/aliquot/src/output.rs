//! Results go to standard output and messages to standard error.
//!
//! Use these in place of `println!` and `eprintln!`, which panic on a closed pipe. Here a closed
//! standard output is a [`Failure`] that ends the command quietly with status 0.

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::Failure;

/// Writes `bytes` to standard output as they are.
pub fn bytes(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::closed_pipe(),
        _ => Failure::other(format_args!("cannot write to standard output: {error}")),
    })
}

/// Writes `text` and a line end to standard output.
pub fn line(text: impl Display) -> Result<(), Failure> {
    bytes(format!("{text}\n").as_bytes())
}

/// Writes `value` to standard output as one line of JSON.
pub fn json(value: &impl Serialize) -> Result<(), Failure> {
    line(serde_json::to_string(value).map_err(Failure::other)?)
}

/// Refuses `--csv` together with `--json`, which as a global option may stand before the command.
pub fn refuse_two_formats(csv: bool, json: bool) -> Result<(), Failure> {
    match csv && json {
        true => Err(Failure::usage(
            "--csv and --json are two formats; give one of them",
        )),
        false => Ok(()),
    }
}

/// Whether standard output should be in colour, by the terminal, `NO_COLOR` and `CLICOLOR_FORCE`.
pub fn colour() -> bool {
    anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
}

/// The width of the terminal on standard output, if it is one.
pub fn width() -> Option<u16> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    Some(size.ws_col).filter(|&columns| columns > 0)
}

/// Tells the user what is going on: `aliquot: MESSAGE`.
pub fn note(message: impl Display) {
    labelled("aliquot", Style::new(), message);
}

/// Prints `warning: MESSAGE`.
pub fn warning(message: impl Display) {
    labelled("warning", AnsiColor::Yellow.on_default(), message);
}

/// Prints `error: MESSAGE`, for a command that goes on. One that stops returns a [`Failure`].
pub fn error(message: impl Display) {
    labelled("error", AnsiColor::Red.on_default(), message);
}

/// Prints `hint: MESSAGE`.
pub fn hint(message: impl Display) {
    labelled("hint", AnsiColor::Cyan.on_default(), message);
}

/// Prints `LABEL: MESSAGE`, as another program would.
pub fn plain(label: &str, message: impl Display) {
    labelled(label, Style::new(), message);
}

fn labelled(label: &str, style: Style, message: impl Display) {
    let mut stderr = io::stderr().lock();
    let plain = anstream::AutoStream::choice(&stderr) == anstream::ColorChoice::Never;
    let style = if plain { Style::new() } else { style.bold() };
    let message = without_controls(&message.to_string());
    // One write, so that lines from several commands do not mix. If standard error is gone there
    // is nobody left to tell.
    let _ = stderr.write_all(format!("{style}{label}:{style:#} {message}\n").as_bytes());
}

/// Messages quote what users typed, which must not reach the terminal as control sequences.
fn without_controls(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => plain.push(character),
            _ if character.is_control() => plain.extend(character.escape_default()),
            _ => plain.push(character),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_shown_as_text() {
        assert_eq!(without_controls("a\x1b[2J\r\nb"), "a\\u{1b}[2J\\r\nb");
    }
}
