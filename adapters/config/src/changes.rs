//! The keys that differ between two configurations.

use crate::Settings;

/// A table of a printed file: what it is called, and its other lines.
struct Section<'a> {
    title: String,
    lines: Vec<&'a str>,
}

impl Settings {
    /// A line for each table or key that `new` adds (`+`) or takes away (`-`).
    pub fn changes(&self, new: &Self) -> Vec<String> {
        let (old_text, new_text) = (self.to_toml(), new.to_toml());
        let (old, new) = (sections(&old_text), sections(&new_text));
        let find = |sections: &[Section<'_>], title: &str| {
            sections.iter().position(|it| it.title == title)
        };
        let gone = old.iter().filter(|it| find(&new, &it.title).is_none());
        let mut changes: Vec<String> = gone.map(|it| format!("- {}", it.title)).collect();
        for Section { title, lines } in &new {
            let before = find(&old, title).map(|index| old[index].lines.as_slice());
            changes.extend(before.is_none().then(|| format!("+ {title}")));
            let place = if title.is_empty() {
                String::new()
            } else {
                format!("{title}: ")
            };
            let before = before.unwrap_or_default();
            for (sign, these, those) in [
                ('-', before, lines.as_slice()),
                ('+', lines.as_slice(), before),
            ] {
                changes.extend(
                    these
                        .iter()
                        .filter(|line| !those.contains(line))
                        .map(|line| format!("{sign} {place}{line}")),
                );
            }
        }
        if changes.is_empty() && old_text != new_text {
            changes.push("the order changes, which breaks ties".into());
        }
        changes
    }
}

fn sections(toml: &str) -> Vec<Section<'_>> {
    let mut sections = vec![Section {
        title: String::new(),
        lines: Vec::new(),
    }];
    let mut lines = toml.lines().filter(|line| !line.is_empty());
    let (mut sensors, mut fans) = (1.., 1..);
    while let Some(line) = lines.next() {
        let title = match line {
            "[host]" | "[power]" | "[watchdog]" => line.trim_matches(['[', ']']).to_owned(),
            "[[sensor]]" => format!("sensor {}", sensors.next().unwrap_or_default()),
            "[[fan]]" => format!("fan {}", fans.next().unwrap_or_default()),
            // Any other table starts with its name or its id.
            _ if line.starts_with('[') => {
                let name = lines
                    .next()
                    .and_then(|line| line.split('"').nth(1))
                    .unwrap_or_default();
                format!("{} {name}", line.trim_matches(['[', ']']))
            }
            _ => {
                sections
                    .last_mut()
                    .into_iter()
                    .for_each(|section| section.lines.push(line));
                continue;
            }
        };
        sections.push(Section {
            title,
            lines: Vec::new(),
        });
    }
    sections
}
