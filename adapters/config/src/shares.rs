//! The text of `capacity`, `limit` and `user-limit`.

use aliquot_core::{Percent, Resource, Share, Shares, Weight};

use crate::suggest;
use crate::units::{BadValue, format_amount, parse_amount, resource_name};

/// Which of the two kinds of [`Shares`] a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// A guarantee, which may be a weight.
    Capacity,
    /// A ceiling, which may not.
    Limit,
}

impl Bound {
    /// What a key, or a resource in a table, means when it is left out.
    pub const fn default_shares(self) -> Shares {
        match self {
            Self::Capacity => Shares::EQUAL,
            Self::Limit => Shares::ALL,
        }
    }

    /// Parses a value from the command line: `30%`, `3w`, `gpu=1/2,mem=8GiB`, or a table as it is
    /// written in the file.
    pub fn parse(self, text: &str) -> Result<Shares, BadValue> {
        if !text.contains('=') {
            return self.parse_uniform(text);
        }
        let mut shares = self.default_shares();
        for (resource, value) in pairs(text, self.name(), "gpu=1/2,mem=8GiB")? {
            shares.set(resource, self.parse_one(resource, value)?);
        }
        Ok(shares)
    }

    /// Prints shares as a TOML value, in the shortest form.
    pub fn format(self, shares: &Shares) -> String {
        let gpu = shares.get(Resource::Gpu);
        if *shares == Shares::splat(gpu) && !matches!(gpu, Share::Absolute(1..)) {
            return format!("\"{}\"", format_share(Resource::Gpu, gpu));
        }
        let stated = Resource::ALL
            .into_iter()
            .filter(|&it| shares.get(it) != self.default_shares().get(it));
        let pairs = stated.map(|it| {
            format!(
                "{} = \"{}\"",
                resource_name(it),
                format_share(it, shares.get(it))
            )
        });
        format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
    }

    /// Parses one value for all resources, which therefore cannot be an amount other than 0.
    pub(crate) fn parse_uniform(self, text: &str) -> Result<Shares, BadValue> {
        let share = match self.parse_relative(text)? {
            Some(share) => share,
            None if parse_amount(Resource::Cpu, text) == Ok(0) => Share::Absolute(0),
            None => {
                return Err(self.bad(
                    text,
                    "it must be a part of the parent; amounts go in a table",
                ));
            }
        };
        Ok(Shares::splat(share))
    }

    /// Parses the value for one resource in a table.
    pub(crate) fn parse_one(self, resource: Resource, text: &str) -> Result<Share, BadValue> {
        match self.parse_relative(text)? {
            Some(share) => Ok(share),
            None => parse_amount(resource, text).map(Share::Absolute),
        }
    }

    fn parse_relative(self, text: &str) -> Result<Option<Share>, BadValue> {
        let share = match (text.trim().chars().last(), self) {
            (Some('%'), _) => text.parse::<Percent>().map(Share::Percent),
            (Some('w' | 'W'), Self::Capacity) => text.parse::<Weight>().map(Share::Weight),
            (Some('w' | 'W'), Self::Limit) => {
                return Err(self.bad(text, "a limit cannot be a weight"));
            }
            _ => return Ok(None),
        };
        share
            .map(Some)
            .map_err(|error| self.bad(text, &error.to_string()))
    }

    const fn name(self) -> &'static str {
        match self {
            Self::Capacity => "capacity",
            Self::Limit => "limit",
        }
    }

    fn bad(self, text: &str, why: &str) -> BadValue {
        let example = match self {
            Self::Capacity => r#""50%", "3w" or { gpu = "2" }"#,
            Self::Limit => r#""80%" or { gpu = "2" }"#,
        };
        BadValue::new(self.name(), text, why, example)
    }
}

fn format_share(resource: Resource, share: Share) -> String {
    match share {
        Share::Absolute(amount) => format_amount(resource, amount.into()),
        Share::Percent(percent) => percent.to_string(),
        Share::Weight(weight) => format!("{weight}w"),
    }
}

/// Splits `gpu=8,mem=8GiB`, with or without a table's braces and quotes, by resource.
pub(crate) fn pairs<'a>(
    text: &'a str,
    kind: &str,
    example: &str,
) -> Result<Vec<(Resource, &'a str)>, BadValue> {
    let bad = |why: &str| BadValue::new(kind, text, why, example);
    let bare = |text: &'a str| text.trim().trim_matches(['"', '\'']);
    let inside = text.trim().trim_start_matches('{').trim_end_matches('}');
    let mut pairs = Vec::new();
    for pair in inside.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (key, value) = pair
            .split_once('=')
            .ok_or_else(|| bad("each part must be RESOURCE=AMOUNT"))?;
        let key = bare(key);
        let Some(resource) = Resource::ALL
            .into_iter()
            .find(|&it| resource_name(it).eq_ignore_ascii_case(key))
        else {
            let hint = suggest::hint(key, Resource::ALL.map(resource_name));
            return Err(bad(&format!("there is no resource {key:?}; {hint}")));
        };
        if pairs.iter().any(|&(seen, _)| seen == resource) {
            return Err(bad(&format!("it gives {key} twice")));
        }
        pairs.push((resource, bare(value)));
    }
    Ok(pairs)
}

/// Parses totals such as `gpu=8,mem=8192MiB,cpu=8`. A resource that is left out is 0.
pub fn parse_total(text: &str) -> Result<aliquot_core::Resources, BadValue> {
    const EXAMPLE: &str = "gpu=8,gpu-mem=192GiB,cpu=16,mem=64GiB";
    let mut total = aliquot_core::Resources::ZERO;
    let pairs = pairs(text, "total", EXAMPLE)?;
    if pairs.is_empty() {
        return Err(BadValue::new("total", text, "it is empty", EXAMPLE));
    }
    for (resource, value) in pairs {
        total[resource] = parse_amount(resource, value)?;
    }
    Ok(total)
}
