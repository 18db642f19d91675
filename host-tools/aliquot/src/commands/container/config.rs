//! A container's `config.json`, and the process in it. They are edited as plain JSON, so that all
//! else that the engine wrote stays.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub type Variables = BTreeMap<String, String>;

/// The object in a file, or nothing if there is none. The real runtime then has the words for that.
pub fn read(path: &Path) -> Option<Value> {
    let parsed = serde_json::from_slice(&fs::read(path).ok()?);
    parsed.ok().filter(Value::is_object)
}

pub fn write(path: &Path, contents: &Value) -> Result<()> {
    fs::write(path, contents.to_string())
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The list at `place`, which is made if there is none.
pub fn list(place: &mut Value) -> &mut Vec<Value> {
    if !place.is_array() {
        *place = json!([]);
    }
    place.as_array_mut().expect("it was just made one")
}

/// The strings in a list.
pub fn strings(list: &Value) -> impl Iterator<Item = &str> {
    let entries = list.as_array().into_iter().flatten();
    entries.filter_map(Value::as_str)
}

pub fn variable<'a>(process: &'a Value, name: &str) -> Option<&'a str> {
    let values = strings(&process["env"]).filter_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    values.last()
}

/// Lays `variables` over those of a process. It keeps its own entries in the lists that a cap adds to.
pub fn set_variables(process: &mut Value, variables: &Variables) {
    for (name, value) in variables {
        let own = variable(process, name).filter(|_| aliquot_caps::LISTS.contains(&&**name));
        let own = own.into_iter().flat_map(|it| it.split(':'));
        let own = own.filter(|it| !it.is_empty() && !aliquot_caps::is_own_entry(it));
        let value = Vec::from_iter([&**value].into_iter().chain(own)).join(":");
        let (start, env) = (format!("{name}="), list(&mut process["env"]));
        env.retain(|it| !it.as_str().is_some_and(|it| it.starts_with(&start)));
        env.push(json!(start + &value));
    }
}

/// Adds a mount. It comes last, so that none of the engine's hides it.
pub fn mount(config: &mut Value, source: &str, destination: &str, kind: &str, options: Value) {
    let mounts = list(&mut config["mounts"]);
    mounts.retain(|it| it["destination"] != destination);
    mounts.push(
        json!({"source": source, "destination": destination, "type": kind, "options": options}),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_replaces_a_variable_and_adds_to_a_list() {
        let mut process = json!({"env": ["A=1", "AB=2", "GLIBC_TUNABLES=own=1", "A=3"]});
        let ours = [("A", "4"), ("GLIBC_TUNABLES", "cap=1"), ("LD_AUDIT", "/a")];
        let ours = ours.map(|(name, value)| (name.into(), value.into()));
        set_variables(&mut process, &ours.into());
        let expected = ["AB=2", "A=4", "GLIBC_TUNABLES=cap=1:own=1", "LD_AUDIT=/a"];
        assert_eq!(process["env"], json!(expected));
    }
}
