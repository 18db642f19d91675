//! Numbers for people.

use aliquot_config::short;
pub use aliquot_config::text::count;

/// A time of a report, which counts in seconds, as tables show it.
pub fn seconds(seconds: f64) -> String {
    short::time((seconds * 1000.0) as u64)
}

/// Text from a file, without the characters that would steer a terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}
