//! The formats of `squeue` and `sinfo`: `%.8j` after `--format`, and `Name:.8` after `--Format`.

use crate::Failure;

/// How wide a column of `--Format` is unless it says.
const USUAL_WIDTH: usize = 20;

/// A field's letter, its names, its title and its value.
pub type Field<T> = (char, &'static str, &'static str, fn(&T) -> String);

struct Column<T: 'static> {
    before: String,
    field: &'static Field<T>,
    /// Zero leaves the value as it is.
    width: usize,
    is_right: bool,
}

pub struct Format<T: 'static> {
    columns: Vec<Column<T>>,
    end: String,
}

impl<T> Format<T> {
    /// Reads `long` if there is one, and else `short`.
    pub fn parse(
        fields: &'static [Field<T>],
        short: &str,
        long: Option<&str>,
    ) -> Result<Self, Failure> {
        let mut format = Self {
            columns: Vec::new(),
            end: String::new(),
        };
        if let Some(long) = long {
            for item in long.split(',') {
                let (name, size) = item.split_once(':').unwrap_or((item, ""));
                let field = fields
                    .iter()
                    .find(|it| it.1.split(' ').any(|it| it.eq_ignore_ascii_case(name)));
                let names = || Vec::from_iter(fields.iter().map(|it| it.1)).join(" ");
                let (is_right, width, suffix) = size_of(size);
                let width = if item.contains(':') {
                    width
                } else {
                    USUAL_WIDTH
                };
                format.add(
                    field.ok_or_else(|| unknown(name, names()))?,
                    width,
                    is_right,
                );
                format.end = suffix.into();
            }
            return Ok(format);
        }
        let mut rest = short;
        while let Some((text, after)) = rest.split_once('%') {
            format.end += text;
            let (is_right, width, from_letter) = size_of(after.trim_start_matches('#'));
            let mut tail = from_letter.chars();
            let letter = tail.next().unwrap_or('%');
            let letters = || {
                fields
                    .iter()
                    .filter(|it| it.0 != ' ')
                    .map(|it| format!("%{} ", it.0))
                    .collect()
            };
            match fields.iter().find(|it| it.0 == letter && letter != ' ') {
                _ if letter == '%' => format.end.push('%'),
                Some(field) => format.add(field, width, is_right),
                None => return Err(unknown(&format!("%{letter}"), letters())),
            }
            rest = tail.as_str();
        }
        format.end += rest;
        Ok(format)
    }

    fn add(&mut self, field: &'static Field<T>, width: usize, is_right: bool) {
        let before = std::mem::take(&mut self.end);
        self.columns.push(Column {
            before,
            field,
            width,
            is_right,
        });
    }

    pub fn header(&self) -> String {
        self.line(|field| field.2.into())
    }

    pub fn row(&self, item: &T) -> String {
        self.line(|field| field.3(item))
    }

    fn line(&self, text: impl Fn(&Field<T>) -> String) -> String {
        let cells = self.columns.iter().map(
            |Column {
                 before,
                 field,
                 width,
                 is_right,
             }| match (text(field), width, is_right) {
                (text, 0, _) => format!("{before}{text}"),
                (text, _, true) => format!("{before}{text:>width$.width$}"),
                (text, _, false) => format!("{before}{text:<width$.width$}"),
            },
        );
        cells.collect::<String>() + &self.end + "\n"
    }
}

/// Reads `.18` off the start of `text`: whether it is set right, the width, and the rest.
fn size_of(text: &str) -> (bool, usize, &str) {
    let digits = text.strip_prefix('.').unwrap_or(text);
    let rest = digits.trim_start_matches(|it: char| it.is_ascii_digit());
    let width: u16 = digits[..digits.len() - rest.len()].parse().unwrap_or(0);
    (text.starts_with('.'), width.into(), rest)
}

pub fn unknown(field: &str, known: String) -> Failure {
    let failure = Failure::usage(format_args!(
        "the field {field} is not supported by Aliquot"
    ));
    failure.hint(format_args!("there are: {}", known.trim_end()))
}
