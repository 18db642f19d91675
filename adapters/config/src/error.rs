//! What is wrong with a configuration, and where.

use std::fmt;

/// A fault in a configuration. It prints with its line, and the text of that line if it is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    /// The line, from 1, if the fault has one.
    pub line: Option<usize>,
    /// The cause and the fix.
    pub message: String,
    file: Option<String>,
    excerpt: Option<String>,
}

impl ConfigError {
    pub(crate) fn new(line: Option<usize>, message: impl fmt::Display) -> Self {
        Self {
            line,
            message: message.to_string(),
            file: None,
            excerpt: None,
        }
    }

    /// Names the file in the message.
    #[must_use]
    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.file = Some(file.to_string());
        self
    }

    /// Shows the line at fault, taken from the file's `text`.
    #[must_use]
    pub fn quoting(mut self, text: &str) -> Self {
        const LONGEST: usize = 120;
        let line = self
            .line
            .and_then(|line| text.lines().nth(line.checked_sub(1)?));
        self.excerpt = line.map(|line| line.trim_end().chars().take(LONGEST).collect());
        self
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}, line {line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)?;
        match (self.line, &self.excerpt) {
            (Some(line), Some(excerpt)) if !excerpt.is_empty() => {
                write!(f, "\n{line:>5} | {excerpt}")
            }
            _ => Ok(()),
        }
    }
}

impl std::error::Error for ConfigError {}
