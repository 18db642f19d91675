//! Numbers for people.

/// `1 job`, `2 jobs`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A time in the largest unit that suits it: `42s`, `3.5m`, `2d`.
pub fn seconds(seconds: f64) -> String {
    let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "m")];
    let (size, unit) = units
        .into_iter()
        .find(|&(size, _)| seconds >= size)
        .unwrap_or((1.0, "s"));
    let number = format!("{:.1}", seconds / size);
    format!("{}{unit}", number.trim_end_matches(".0"))
}

/// Text from a file, without the characters that would steer a terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}
