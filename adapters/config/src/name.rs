//! The rules for the names of queues, devices and partitions.

use crate::units::BadValue;

/// The longest name of any kind.
pub const MAX_BYTES: usize = 128;
/// The queue at the top of the tree.
pub const ROOT: &str = "root";
/// The partition of devices that have no label, and the queue of a file that lists none.
pub const DEFAULT: &str = "default";
/// The last part of a template's name, as in `users.*`.
pub const TEMPLATE: &str = "*";

/// Checks a queue's dotted name and returns it without a leading `root.`.
pub fn queue(text: &str) -> Result<&str, BadValue> {
    let name = text.trim();
    let name = name.strip_prefix("root.").unwrap_or(name);
    let bad = |why: &str| BadValue::new("queue name", text, why, "vision or research.batch");
    check(name, |c| c == '.' || in_part(c)).map_err(|why| bad(&why))?;
    if name.split('.').any(str::is_empty) {
        return Err(bad("a dot must stand between two names"));
    }
    Ok(name)
}

/// Checks a device's id. Commas are out, because ids are listed in `CUDA_VISIBLE_DEVICES`.
pub fn device(text: &str) -> Result<&str, BadValue> {
    let id = text.trim();
    check(id, |c| in_part(c) || ".:/=#".contains(c))
        .map_err(|why| BadValue::new("device id", text, &why, "GPU-1a2b"))?;
    Ok(id)
}

/// Checks a partition's label.
pub fn partition(text: &str) -> Result<&str, BadValue> {
    let label = text.trim();
    check(label, in_part).map_err(|why| BadValue::new("partition name", text, &why, "fast"))?;
    Ok(label)
}

/// Makes one part of a queue's name from any text, such as a user's name.
///
/// A dot becomes `_dot_`, as in YARN, and any other character that a name cannot hold becomes `_`.
pub fn as_part(text: &str) -> String {
    let undotted = text.replace('.', "_dot_");
    undotted.replace(|c| !in_part(c), "_")
}

/// The name of the queue above `name`; `None` for the root.
pub fn parent(name: &str) -> Option<&str> {
    (name != ROOT).then(|| name.rsplit_once('.').map_or(ROOT, |(parent, _)| parent))
}

/// The name of `parent`'s child `part`.
pub fn child(parent: &str, part: &str) -> String {
    match parent {
        ROOT => part.to_owned(),
        _ => format!("{parent}.{part}"),
    }
}

/// The number by which the arbiter, which keeps no names, recognises one. This is 32-bit FNV-1a,
/// and it is stored, so it must not change.
pub fn identity(name: &str) -> u32 {
    name.bytes().fold(0x811C_9DC5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

fn in_part(c: char) -> bool {
    c.is_alphanumeric() || "-_@".contains(c)
}

fn check(name: &str, allowed: impl Fn(char) -> bool) -> Result<(), String> {
    if name.is_empty() {
        return Err("it is empty".into());
    }
    if name.len() > MAX_BYTES {
        return Err(format!(
            "it has {} bytes, and the limit is {MAX_BYTES}",
            name.len()
        ));
    }
    match name.chars().find(|&c| !allowed(c)) {
        Some(' ') => Err("it may not contain a space".into()),
        Some(c) => Err(format!("it may not contain {c:?}")),
        None => Ok(()),
    }
}
