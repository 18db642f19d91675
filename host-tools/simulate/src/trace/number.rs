//! Numbers as spreadsheets write them: decimal commas, grouped thousands and exponents.

use std::borrow::Cow;

use aliquot_config::text::quoted;

/// What a file has shown about its decimal mark.
#[derive(Clone, Copy)]
pub struct Notation {
    separator: u8,
    seen_point: bool,
    seen_comma: bool,
}

/// What the marks in one number say.
enum Marks {
    None,
    /// This is the decimal mark, and any other groups thousands.
    Decimal(char),
    /// One mark before exactly three digits, as in `1,500`.
    Either(char),
}

impl Notation {
    pub fn new(separator: u8) -> Self {
        Self {
            separator,
            seen_point: false,
            seen_comma: false,
        }
    }

    pub fn learn(&mut self, cell: &str) {
        match marks(split(cell).0) {
            Marks::Decimal('.') => self.seen_point = true,
            Marks::Decimal(_) => self.seen_comma = true,
            Marks::None | Marks::Either(_) => {}
        }
    }

    /// Rewrites the number that starts `cell` with digits and at most a decimal point.
    pub fn plain(self, cell: &str) -> Result<Cow<'_, str>, String> {
        if cell.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(cell.into());
        }
        let (number, rest) = split(cell);
        let decimal = match marks(number) {
            Marks::None => '.',
            Marks::Decimal(mark) => mark,
            Marks::Either(mark) => self.decimal_mark(mark).ok_or_else(|| {
                let (grouped, decimal) = (number.replace(mark, ""), number.replace(mark, "."));
                format!(
                    "{} is ambiguous; write {grouped} or {decimal}0",
                    quoted(cell)
                )
            })?,
        };
        let (whole, places) = number.split_once(decimal).unwrap_or((number, ""));
        let groups: Vec<&str> = whole.split(|c: char| !c.is_ascii_digit()).collect();
        let well_grouped = groups.len() == 1
            || ((1..=3).contains(&groups[0].len())
                && groups[1..].iter().all(|group| group.len() == 3));
        if !well_grouped || !places.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!(
                "{} is not a number (for example 1500.5)",
                quoted(cell)
            ));
        }
        Ok(match (number, exponent(rest)) {
            ("", _) => cell.into(),
            (_, Some(exponent)) => shift(&groups.concat(), places, exponent).into(),
            (_, None) => (shift(&groups.concat(), places, 0) + rest).into(),
        })
    }

    /// The file's decimal mark, given a number in which `mark` could be that or not.
    fn decimal_mark(self, mark: char) -> Option<char> {
        match (self.seen_point, self.seen_comma, self.separator, mark) {
            (true, false, ..) => Some('.'),
            (false, true, ..) => Some(','),
            (false, false, b';', ',') => Some(','),
            (false, false, b',' | b'\t' | b'|', '.') => Some('.'),
            _ => None,
        }
    }
}

/// Splits off the leading digits and marks. Spaces and apostrophes may group thousands.
fn split(cell: &str) -> (&str, &str) {
    let in_number = |c: char| c.is_ascii_digit() || ".,' \u{A0}\u{202F}".contains(c);
    let run = &cell[..cell.find(|c| !in_number(c)).unwrap_or(cell.len())];
    cell.split_at(run.trim_end().len())
}

fn marks(number: &str) -> Marks {
    let Some(at) = number.rfind(['.', ',']) else {
        return Marks::None;
    };
    let (before, mark, after) = (
        &number[..at],
        char::from(number.as_bytes()[at]),
        &number[at + 1..],
    );
    let could_group =
        (1..=3).contains(&before.len()) && !before.starts_with('0') && after.len() == 3;
    match mark {
        '.' if before.contains('.') => Marks::Decimal(','),
        ',' if before.contains(',') => Marks::Decimal('.'),
        _ if could_group => Marks::Either(mark),
        _ => Marks::Decimal(mark),
    }
}

fn exponent(rest: &str) -> Option<i8> {
    rest.strip_prefix(['e', 'E'])?.parse().ok()
}

/// `whole.places` times ten to the `exponent`, without needless zeros after the point.
fn shift(whole: &str, places: &str, exponent: i8) -> String {
    let padding = "0".repeat(exponent.unsigned_abs().into());
    let (digits, point) = match exponent {
        ..0 => (format!("{padding}{whole}{places}"), whole.len()),
        0.. => (
            format!("{whole}{places}{padding}"),
            whole.len() + padding.len(),
        ),
    };
    let (whole, places) = digits.split_at(point);
    let whole = if whole.is_empty() { "0" } else { whole };
    match places.trim_end_matches('0') {
        "" => whole.to_owned(),
        places => format!("{whole}.{places}"),
    }
}
