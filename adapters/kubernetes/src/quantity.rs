//! Kubernetes quantities, which come back in canonical form: `1000` as `1k`.

/// A quantity that is not negative, rounded up to a whole number.
pub fn parse(text: &str) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{decimals}").parse().ok()?;

    let (power_of_two, power_of_ten) = scale(suffix)?;
    let power_of_ten = power_of_ten.checked_sub(i32::try_from(decimals.len()).ok()?)?;
    let ten_to_the = 10u128.checked_pow(power_of_ten.unsigned_abs())?;
    let value = digits.checked_mul(1 << power_of_two)?;
    let value = match power_of_ten {
        0.. => value.checked_mul(ten_to_the)?,
        _ => value.div_ceil(ten_to_the),
    };
    value.try_into().ok()
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let binary = (1..).zip(BINARY).find(|&(_, name)| name == suffix);
    let decimal = (-3..).zip(DECIMAL).find(|&(_, name)| name == suffix);
    match (binary, decimal) {
        (Some((step, _)), _) => Some((10 * step, 0)),
        (_, Some((step, _))) => Some((0, 3 * step)),
        _ => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn every_form_is_read() {
        for (text, value) in [
            ("0", 0),
            ("1680", 1680),
            ("1k", 1000),
            ("+2e3", 2000),
            ("1E", 10u64.pow(18)),
            ("8Gi", 8 << 30),
            ("1.5Gi", 3 << 29),
            ("8G", 8_000_000_000),
            ("333m", 1),
            ("2500e-3", 3),
        ] {
            assert_eq!(parse(text), Some(value), "{text}");
        }
    }

    #[test]
    fn nonsense_and_overflow_are_refused() {
        for text in [
            "",
            "-1",
            "Gi",
            "1GiB",
            "1.2.3",
            "16Ei",
            "1e99",
            "1e-2147483648",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
