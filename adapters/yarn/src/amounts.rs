//! YARN's spellings of percentages, weights and amounts.
//!
//! What YARN would silently read as something else, such as `4GB` as 4 MiB, is refused.

use aliquot_config::{Bound, format_amount, parse_amount};
use aliquot_core::{Decimal, Percent, Resource, Share, Shares, Weight};

use crate::tree::Tree;
use crate::{Result, Setting, caps};

type Parsed<T> = std::result::Result<T, String>;

const MAX_WEIGHT: Weight = Weight(10_000 * Weight::ONE.0);

/// Reads a `capacity`: `50`, `3w` or `[memory=4096,vcores=25%]`.
pub fn capacity(setting: &Setting, tree: &mut Tree) -> Result<Shares> {
    let text = setting.value.as_str();
    if text.starts_with('[') {
        return bracketed(setting, Bound::Capacity, tree);
    }
    let share = match text.strip_suffix(['w', 'W']) {
        Some(number) => weight(number).map(Share::Weight),
        None => percent(text).and_then(|percent| match percent <= Percent::ALL {
            true => Ok(Share::Percent(percent)),
            false => Err("a percentage runs from 0 to 100".into()),
        }),
    };
    share.map(Shares::splat).map_err(|why| {
        setting.error(format!(
            "{why} (for example 50, 3w or [memory=4096,vcores=4])"
        ))
    })
}

/// Reads a `maximum-capacity`: `-1`, `80` or `[memory=4096]`.
pub fn maximum(setting: &Setting, tree: &mut Tree) -> Result<Shares> {
    match setting.value.as_str() {
        "-1" | "-1.0" => Ok(Shares::ALL),
        text if text.starts_with('[') => bracketed(setting, Bound::Limit, tree),
        text => percent(text)
            .map(|percent| Shares::splat(Share::Percent(percent)))
            .map_err(|why| {
                setting.error(format!("{why} (for example 80 or [memory=4096,vcores=4])"))
            }),
    }
}

fn bracketed(setting: &Setting, bound: Bound, tree: &mut Tree) -> Result<Shares> {
    let list = setting.value[1..]
        .strip_suffix(']')
        .ok_or_else(|| setting.error("the bracket is never closed"))?;
    named(list, setting, bound, tree)
}

/// Reads one of the fair scheduler's maximums.
pub fn ceiling(setting: &Setting, tree: &mut Tree) -> Result<Shares> {
    let mut stated = resources(setting, tree)?;
    caps::extend_to_gpus(&mut stated, true, setting, tree);
    let mut shares = Shares::ALL;
    for (resource, share) in stated {
        shares.set(resource, share);
    }
    Ok(shares)
}

/// Reads the fair scheduler's `1024 mb, 2 vcores`, `memory-mb=1024`, `50%` or `50% memory, 25% cpu`.
/// It gives the resources that are named.
pub fn resources(setting: &Setting, tree: &mut Tree) -> Result<Vec<(Resource, Share)>> {
    let text = setting.value.to_lowercase();
    if let Some(Ok(percent)) = text.strip_suffix('%').map(percent) {
        return Ok(Resource::ALL
            .map(|resource| (resource, Share::Percent(percent)))
            .into());
    }
    let as_pair = |part: &str| {
        let (amount, unit) = part.split_at(part.find(char::is_alphabetic).unwrap_or(part.len()));
        match unit.trim() {
            "mb" | "memory" => Ok(format!("memory={amount}")),
            "vcores" | "cpu" => Ok(format!("vcores={amount}")),
            _ => {
                Err(setting
                    .error("write amounts as 1024 mb, 2 vcores or as memory-mb=1024, vcores=2"))
            }
        }
    };
    let list = match text.contains('=') {
        true => setting.value.clone(),
        false => text
            .split(',')
            .map(as_pair)
            .collect::<Result<Vec<_>>>()?
            .join(","),
    };
    pairs(&list, setting, Bound::Limit, tree)
}

fn named(list: &str, setting: &Setting, bound: Bound, tree: &mut Tree) -> Result<Shares> {
    let mut pairs = pairs(list, setting, bound, tree)?;
    if bound == Bound::Limit {
        // The capacity scheduler takes a maximum of 0 for none.
        caps::extend_to_gpus(&mut pairs, false, setting, tree);
    }
    let mut shares = bound.default_shares();
    pairs
        .iter()
        .for_each(|&(resource, share)| shares.set(resource, share));
    let left_out = [Resource::Gpu, Resource::Cpu, Resource::Mem]
        .into_iter()
        .filter(|it| pairs.iter().all(|(named, _)| named != it));
    let left_out: Vec<&str> = left_out.map(aliquot_config::resource_name).collect();
    if bound == Bound::Capacity && !left_out.is_empty() {
        tree.changed(
            setting,
            format!(
                "it leaves out {}, which YARN takes as 0 and we take as 1w",
                left_out.join(" and ")
            ),
        );
    }
    Ok(shares)
}

fn pairs(
    list: &str,
    setting: &Setting,
    bound: Bound,
    tree: &mut Tree,
) -> Result<Vec<(Resource, Share)>> {
    let parts: Vec<&str> = list
        .split(',')
        .filter(|part| !part.trim().is_empty())
        .collect();
    if parts.is_empty() {
        return Err(setting.error("it names no resource"));
    }
    let mut pairs: Vec<(Resource, Share)> = Vec::new();
    for part in parts {
        let (name, value) = part
            .split_once('=')
            .ok_or_else(|| setting.error("each part must be RESOURCE=AMOUNT"))?;
        let Some(resource) = resource(name.trim(), setting, tree) else {
            continue;
        };
        let share = share(resource, value.trim(), bound)
            .map_err(|why| setting.error(format!("{}: {why}", name.trim())))?;
        if let Some(index) = pairs.iter().position(|&(seen, _)| seen == resource) {
            pairs.remove(index);
            tree.changed(
                setting,
                format!("it gives {} twice, and the last counts", name.trim()),
            );
        }
        if bound == Bound::Limit
            && share == Share::Absolute(0)
            && setting.name.to_lowercase().contains("max")
        {
            let (ours, zero) = (
                aliquot_config::resource_name(resource),
                format_amount(resource, 0),
            );
            tree.changed(
                setting,
                format!("a limit of {ours} = {zero} allows none; remove it if it meant no limit"),
            );
        }
        pairs.push((resource, share));
    }
    Ok(pairs)
}

fn resource(name: &str, setting: &Setting, tree: &mut Tree) -> Option<Resource> {
    match name.to_lowercase().as_str() {
        "memory" | "memory-mb" => Some(Resource::Mem),
        "vcores" => Some(Resource::Cpu),
        "yarn.io/gpu" => Some(Resource::Gpu),
        "gpu" => {
            tree.changed(
                setting,
                "gpu is taken as yarn.io/gpu, although YARN ignores it",
            );
            Some(Resource::Gpu)
        }
        _ => {
            tree.changed(
                setting,
                format!(
                    "there is no resource {}, so that part is dropped",
                    aliquot_config::text::quoted(name)
                ),
            );
            None
        }
    }
}

fn share(resource: Resource, text: &str, bound: Bound) -> Parsed<Share> {
    match (text.strip_suffix('%'), text.strip_suffix(['w', 'W'])) {
        (Some(number), _) => percent(number).map(Share::Percent),
        (_, Some(_)) if bound == Bound::Limit => Err("it cannot be a weight".into()),
        (_, Some(number)) => weight(number).map(Share::Weight),
        _ => absolute(resource, text).map(Share::Absolute),
    }
}

fn absolute(resource: Resource, text: &str) -> Parsed<u32> {
    const TOO_LARGE: &str = "it is larger than any box";
    if resource != Resource::Mem {
        return parse_amount(resource, plain(text)?).map_err(|_| TOO_LARGE.into());
    }
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let bytes: u64 = match unit {
        "Ki" => 1 << 10,
        "Mi" | "" => 1 << 20,
        "Gi" => 1 << 30,
        "Ti" => 1 << 40,
        "Pi" => 1 << 50,
        "k" => 10_u64.pow(3),
        "M" => 10_u64.pow(6),
        "G" => 10_u64.pow(9),
        "T" => 10_u64.pow(12),
        "P" => 10_u64.pow(15),
        _ => return Err("YARN's units are Mi, Gi, Ti, M, G and T (for example 4Gi)".into()),
    };
    let number: Decimal = plain(number)?.parse().map_err(|_| TOO_LARGE)?;
    number
        .times(bytes)
        .and_then(|bytes| u32::try_from(bytes >> 20).ok())
        .ok_or_else(|| TOO_LARGE.into())
}

fn percent(text: &str) -> Parsed<Percent> {
    plain(text)?
        .parse::<Percent>()
        .map_err(|error| error.to_string())
}

pub fn weight(text: &str) -> Parsed<Weight> {
    plain(text)?
        .parse()
        .ok()
        .filter(|&weight| weight <= MAX_WEIGHT)
        .ok_or_else(|| "a weight is 0, or from 0.00001 to 10000".into())
}

/// Checks for digits with at most one point, which both of YARN's modes read alike.
fn plain(text: &str) -> Parsed<&str> {
    let text = text.trim();
    let digits = text.replacen('.', "", 1);
    if text.starts_with('-') {
        Err("it cannot be negative".into())
    } else if text.contains("${") {
        Err("variables are not expanded".into())
    } else if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        Err("it is not a plain number".into())
    } else {
        Ok(text)
    }
}
