//! TOML values that know their place in the file, so that every complaint has a line.

use std::fmt::Display;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::text::{line_at, quoted};
use crate::{BadValue, ConfigError, Keyword, suggest};

pub type Result<T> = std::result::Result<T, ConfigError>;

/// A value, and the key that it is under.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    source: &'a str,
    pub key: &'a str,
    offset: usize,
    value: &'a DeValue<'a>,
}

/// A table whose keys are all known. They may be in any letter case.
pub struct Table<'a> {
    whole: Value<'a>,
    entries: Vec<Value<'a>>,
}

/// Parses the TOML syntax.
pub fn parse(source: &str) -> Result<DeValue<'_>> {
    let table = DeTable::parse(source).map_err(|error| {
        let line = error.span().map(|span| line_at(source, span.start));
        let text = line
            .and_then(|line| source.lines().nth(line - 1))
            .unwrap_or_default();
        match syntax_cause(text) {
            Some(cause) => ConfigError::new(line, cause),
            None => ConfigError::new(line, format!("this is not valid TOML: {}", error.message())),
        }
    })?;
    Ok(DeValue::Table(table.into_inner()))
}

/// The usual slips, in words that say what to change.
fn syntax_cause(line: &str) -> Option<String> {
    let code = line.split('#').next().unwrap_or_default().trim_ascii();
    if code.starts_with('<') {
        return Some("this is XML, not TOML; `aliquot config import` converts YARN's files".into());
    }
    if code.starts_with("```") {
        return Some("remove this code fence, which is not part of the configuration".into());
    }
    if code.contains(['“', '”', '‘', '’']) {
        return Some("these quotes are curly; type them again as straight ones (\")".into());
    }
    if code.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        return Some(
            "there is a no-break space here, as in text copied from a web page; type it again"
                .into(),
        );
    }
    let (key, value) = code.split_once('=')?;
    let (key, value) = (key.trim(), value.trim());
    let is_bare_text = !value.is_empty()
        && !value.contains(['"', '\'', '[', '{'])
        && DeValue::parse(value).is_err();
    is_bare_text.then(|| format!("this value needs quotes: {key} = {}", quoted(value)))
}

impl<'a> Value<'a> {
    pub fn top(source: &'a str, value: &'a DeValue<'a>) -> Self {
        Self {
            source,
            key: "",
            offset: 0,
            value,
        }
    }

    fn inner(self, key: &'a str, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self {
            key,
            offset: value.span().start,
            value: value.get_ref(),
            ..self
        }
    }

    pub fn line(self) -> Option<usize> {
        Some(line_at(self.source, self.offset))
    }

    pub fn error(self, message: impl Display) -> ConfigError {
        ConfigError::new(self.line(), message)
    }

    fn not(self, wanted: &str) -> ConfigError {
        self.error(format!(
            "{} must be {wanted}, and this is a TOML {}",
            self.key,
            self.value.type_str()
        ))
    }

    pub fn is_table(self) -> bool {
        matches!(self.value, DeValue::Table(_))
    }

    /// A string, or a number or boolean as it was written: `cpu = 16` and `cpu = "16"` are one.
    pub fn text(self) -> Result<String> {
        Ok(match self.value {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => number.to_string().trim_start_matches('+').to_owned(),
            DeValue::Float(number) => number.as_str().to_owned(),
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Datetime(time) => time.to_string(),
            DeValue::Array(_) | DeValue::Table(_) => return Err(self.not("a single value")),
        })
    }

    pub fn parse<T>(
        self,
        parse: impl FnOnce(&str) -> std::result::Result<T, BadValue>,
    ) -> Result<T> {
        parse(&self.text()?).map_err(|error| self.error(error))
    }

    /// One of the rules in [`crate::name`].
    pub fn name(self, check: fn(&str) -> std::result::Result<&str, BadValue>) -> Result<String> {
        self.parse(|text| check(text).map(str::to_owned))
    }

    pub fn keyword<K: Keyword>(self) -> Result<K> {
        let word = self.text()?;
        K::from_word(&word).ok_or_else(|| {
            let hint = suggest::hint(&word, K::WORDS.iter().map(|&(word, _)| word));
            self.error(format!("{} cannot be {}; {hint}", self.key, quoted(&word)))
        })
    }

    /// A whole number, in decimal or with `0x`.
    pub fn integer<T: TryFrom<i64>>(self, example: &str) -> Result<T> {
        self.parse(|text| {
            let number = match text.trim().to_lowercase().strip_prefix("0x") {
                Some(hex) => i64::from_str_radix(hex, 16),
                None => text.trim().parse(),
            };
            let number = number.map_err(|_| "it is not a whole number");
            number
                .and_then(|number| T::try_from(number).map_err(|_| "it is out of range"))
                .map_err(|why| BadValue::new(self.key, text, why, example))
        })
    }

    /// The items of an array. A lone value is a list of one.
    pub fn items(self) -> Vec<Self> {
        match self.value {
            DeValue::Array(items) => items
                .iter()
                .map(|item| self.inner(self.key, item))
                .collect(),
            _ => vec![self],
        }
    }

    /// The tables under `[[key]]`, of which there may be `most`.
    pub fn tables(self, most: usize, known: &[&str]) -> Result<Vec<Table<'a>>> {
        let (key, items) = (self.key, self.items());
        if self.is_table() || !items.iter().all(|item| item.is_table()) {
            return Err(self.error(format!(
                "each {key} starts with [[{key}]], in double brackets"
            )));
        }
        if let Some(extra) = items.get(most) {
            return Err(extra.error(format!(
                "there are {} {key}s, and the limit is {most}",
                items.len()
            )));
        }
        items
            .into_iter()
            .map(|item| item.table(&format!("[[{key}]]"), known))
            .collect()
    }

    /// The entries of a table with keys of the user's choice.
    pub fn entries(self) -> Result<Vec<Self>> {
        let DeValue::Table(table) = self.value else {
            return Err(self.not("a table"));
        };
        Ok(table
            .iter()
            .map(|(key, value)| self.inner(key.get_ref(), value))
            .collect())
    }

    /// A table that may have only the `known` keys. `place` is what messages call it.
    pub fn table(self, place: &str, known: &[&str]) -> Result<Table<'a>> {
        let entries = self.entries()?;
        for (index, entry) in entries.iter().enumerate() {
            if !known.iter().any(|key| entry.is(key)) {
                return Err(entry.unknown(place, known));
            }
            if entries[..index].iter().any(|earlier| earlier.is(entry.key)) {
                return Err(entry.error(format!("{} is given twice in {place}", quoted(entry.key))));
            }
        }
        Ok(Table {
            whole: self,
            entries,
        })
    }

    fn is(self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    fn unknown(self, place: &str, known: &[&str]) -> ConfigError {
        let hint = match super::TOP_KEYS.iter().any(|key| self.is(key)) && self.text().is_ok() {
            true => "it belongs at the top of the file, above every [table]".to_owned(),
            false => suggest::hint(self.key, known.iter().copied()),
        };
        self.error(format!(
            "unknown key {} in {place}; {hint}",
            quoted(self.key)
        ))
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.entries.iter().copied().find(|entry| entry.is(key))
    }

    /// Reads a key that may be left out.
    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(Value<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// [`Value::parse`] on a key that may be left out.
    pub fn parse<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> std::result::Result<T, BadValue>,
    ) -> Result<Option<T>> {
        self.read(key, |value| value.parse(parse))
    }

    /// [`Value::keyword`] on a key that may be left out.
    pub fn keyword<K: Keyword>(&self, key: &str) -> Result<Option<K>> {
        self.read(key, Value::keyword)
    }

    /// Reads each item of a list that may be left out.
    pub fn list<T>(
        &self,
        key: &str,
        read: impl Fn(Value<'a>) -> Result<T>,
    ) -> Result<Option<Vec<T>>> {
        self.read(key, |list| list.items().into_iter().map(read).collect())
    }

    /// [`Value::tables`] on a key that may be left out.
    pub fn tables(&self, key: &str, most: usize, known: &[&str]) -> Result<Vec<Self>> {
        Ok(self
            .read(key, |value| value.tables(most, known))?
            .unwrap_or_default())
    }

    pub fn require(&self, key: &str, example: &str) -> Result<Value<'a>> {
        self.get(key).ok_or_else(|| {
            self.error(format!(
                "this {} has no {key} (for example {key} = {example})",
                self.whole.key
            ))
        })
    }

    pub fn line(&self) -> Option<usize> {
        self.whole.line()
    }

    pub fn error(&self, message: impl Display) -> ConfigError {
        self.whole.error(message)
    }
}
