//! The shape that keeps the daemon simulable: no circle of imports, and no stored closure.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each source file of a crate, by its module's path, without its comments and tests.
fn modules(folder: &Path, module: &[String], found: &mut BTreeMap<Vec<String>, String>) {
    for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let own = match name.as_str() {
            "lib" | "mod" => module.to_vec(),
            _ => [module, &[name]].concat(),
        };
        if path.is_dir() {
            modules(&path, &own, found);
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
        found.insert(
            own,
            lines
                .filter(|line| !line.trim().starts_with("//"))
                .collect(),
        );
    }
}

fn crates() -> [BTreeMap<Vec<String>, String>; 2] {
    ["src", "../logic/src"].map(|folder| {
        let mut found = BTreeMap::new();
        modules(
            &PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(folder),
            &[],
            &mut found,
        );
        assert!(found.len() > 10);
        found
    })
}

/// The first name after each `prefix`, or the first of each item if a list in braces follows.
fn named_after<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = String> + 'a {
    let first = |path: &str| {
        path.trim()
            .chars()
            .take_while(|it| it.is_alphanumeric() || *it == '_')
            .collect()
    };
    text.split(prefix)
        .skip(1)
        .flat_map(move |rest| match rest.strip_prefix('{') {
            Some(list) => list
                .split(';')
                .next()
                .unwrap()
                .split(',')
                .map(first)
                .collect(),
            None => vec![first(rest)],
        })
}

#[test]
fn no_file_imports_one_that_imports_it() {
    for files in crates() {
        let mut imports = BTreeMap::new();
        for (module, text) in &files {
            let parent = &module[..module.len().saturating_sub(1)];
            let tops = named_after(text, "crate::").map(|name| vec![name]);
            let siblings = named_after(text, "super::").map(|name| [parent, &[name]].concat());
            // A name that is no file belongs to the parent, which has all of its children.
            let siblings = siblings.map(|it| {
                if files.contains_key(&it) {
                    it
                } else {
                    parent.to_vec()
                }
            });
            let children = named_after(text, "mod ").map(|name| [module, &[name][..]].concat());
            let all = tops
                .chain(siblings)
                .chain(children)
                .filter(|it| files.contains_key(it));
            imports.insert(module.clone(), all.collect::<BTreeSet<_>>());
        }
        while let Some(leaf) = imports.keys().find(|it| imports[*it].is_empty()).cloned() {
            imports.remove(&leaf);
            imports.values_mut().for_each(|it| _ = it.remove(&leaf));
        }
        assert!(imports.is_empty(), "these lead into a circle: {imports:?}");
    }
}

#[test]
fn no_closure_is_kept_for_later() {
    for (module, text) in crates().iter().flatten() {
        assert!(!text.contains("<dyn Fn"), "{module:?} stores a closure");
    }
}
