//! The `<property>` list of a Hadoop configuration file.

use std::collections::BTreeMap;

use crate::tree::Tree;
use crate::xml::Element;
use crate::{Result, Setting};

const PREFIX: &str = "yarn.scheduler.capacity.";

/// Properties by their name without [`PREFIX`]. Each is taken once, and the rest are reported.
pub struct Properties {
    /// Keyed by the name in lower case, then as it is spelled.
    left: BTreeMap<(String, String), Property>,
    /// Two queues differ only in letter case, so case cannot be overlooked.
    pub case_matters: bool,
}

#[derive(Clone)]
pub struct Property {
    pub setting: Setting,
    /// The value with its spaces.
    pub raw: String,
}

impl Properties {
    pub fn read(top: &Element, tree: &mut Tree) -> Result<Self> {
        let mut left = BTreeMap::new();
        for element in &top.children {
            if !element.is("property") {
                tree.dropped(
                    &element.setting(format!("<{}>", element.name)),
                    "only <property> is read, and no other file is included",
                );
                continue;
            }
            let (key, property) = property(element)?;
            if let Some(earlier) = left.insert((key.to_lowercase(), key), property) {
                tree.dropped(
                    &earlier.setting,
                    format!("it is set again on line {}", element.line),
                );
            }
        }
        Ok(Self {
            left,
            case_matters: false,
        })
    }

    /// Takes a property with the spaces around its value.
    pub fn take_raw(&mut self, key: &str) -> Option<Property> {
        let folded = key.to_lowercase();
        self.left
            .remove(&(folded.clone(), key.to_owned()))
            .or_else(|| {
                let (found, _) = self.left.range((folded.clone(), String::new())..).next()?;
                let found =
                    Some(found.clone()).filter(|found| found.0 == folded && !self.case_matters)?;
                self.left.remove(&found)
            })
    }

    pub fn take(&mut self, key: &str) -> Option<Setting> {
        self.take_raw(key).map(|property| property.setting)
    }

    pub fn take_flag(&mut self, key: &str) -> Result<Option<(bool, Setting)>> {
        match self.take(key) {
            Some(setting) if setting.is("true") || setting.is("false") => {
                Ok(Some((setting.is("true"), setting)))
            }
            Some(setting) => Err(setting.error("it must be true or false")),
            None => Ok(None),
        }
    }

    /// Each property that has not been taken, with its key.
    pub fn left(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.left
            .iter()
            .map(|((_, key), property)| (key.as_str(), &property.setting))
    }
}

fn property(element: &Element) -> Result<(String, Property)> {
    let part = |name| {
        let child = element.children.iter().find(|child| child.is(name));
        child.map(Element::raw_text).or(element.attribute(name))
    };
    let name = part("name").map(str::trim).filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| element.error("this <property> has no <name>"))?;
    let raw = part("value").unwrap_or_default().to_owned();
    let key = name
        .split_at_checked(PREFIX.len())
        .filter(|(prefix, _)| prefix.eq_ignore_ascii_case(PREFIX));
    // A name from another part of Hadoop must never be taken for one of the scheduler's.
    let key = key.map_or_else(|| format!("/{name}"), |(_, key)| key.to_owned());
    let setting = Setting {
        name: name.to_owned(),
        value: raw.trim().to_owned(),
        line: element.line,
    };
    Ok((key, Property { setting, raw }))
}
