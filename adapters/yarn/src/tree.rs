//! The result as it grows: what the two kinds of file have in common.

use aliquot_config::{Access, QueueEntry, Settings, USER_PLACEHOLDER, name};
use aliquot_core::limits;

use crate::xml::Element;
use crate::{Import, ImportError, Note, Result, Setting, caps};

/// Who may submit to a queue; `None` is everyone.
pub type Admitted = Option<Access>;

pub struct Tree {
    pub settings: Settings,
    pub mentions_gpus: bool,
    notes: Vec<Note>,
    /// Where the file has each of the queues.
    lines: Vec<usize>,
}

impl Tree {
    pub fn new(top: &Element) -> Self {
        Self {
            mentions_gpus: caps::mentions_gpus(top),
            lines: Vec::new(),
            settings: Settings {
                queues: Vec::new(),
                ..Settings::default()
            },
            notes: Vec::new(),
        }
    }

    pub fn dropped(&mut self, setting: &Setting, detail: impl Into<String>) {
        self.note(setting, true, detail.into());
    }

    pub fn changed(&mut self, setting: &Setting, detail: impl Into<String>) {
        self.note(setting, false, detail.into());
    }

    fn note(&mut self, setting: &Setting, dropped: bool, detail: String) {
        self.notes.push(Note {
            line: setting.line,
            setting: setting.name.clone(),
            dropped,
            detail,
        });
    }

    /// A new entry for `parent`'s child `part`, which the file names in `source`.
    pub fn child(&mut self, parent: &str, part: &str, source: &Setting) -> Result<QueueEntry> {
        if part.is_empty() || part.contains('.') {
            return Err(source.error("a queue's own name cannot be blank or hold a dot"));
        }
        let ours = name::as_part(part);
        let full = name::child(parent, &ours);
        if ours != part {
            self.changed(source, format!("the queue is now called {full:?}"));
        }
        name::queue(&full).map_err(|error| source.error(error))?;
        Ok(QueueEntry::new(full))
    }

    /// Adds a queue, within the limits.
    pub fn push(&mut self, queue: QueueEntry, source: &Setting) -> Result<()> {
        let name = &queue.name;
        let why = if name == name::ROOT || self.settings.queue(name).is_some() {
            format!("the queue {name:?} is there twice")
        } else if self.settings.queues.len() == limits::QUEUES {
            format!(
                "{name:?} is one queue more than the limit of {}",
                limits::QUEUES
            )
        } else if name.split('.').count() > limits::LEVELS {
            format!(
                "{name:?} is deeper than the limit of {} levels",
                limits::LEVELS
            )
        } else {
            self.settings.queues.push(queue);
            self.lines.push(source.line);
            return Ok(());
        };
        Err(source.error(why))
    }

    /// Who may submit to a queue whose list is `raw`. YARN admits whoever any queue on the way from
    /// the root admits, where we go by the nearest list, so the lists are added up here.
    pub fn admitted(&mut self, above: &Admitted, raw: &str, source: &Setting) -> Admitted {
        let own = access_list(raw)?;
        let Some(mut all) = above.clone() else {
            self.dropped(source, "it has no effect, because a queue above admits everyone; set users or groups to restrict this one");
            return None;
        };
        for (all, own) in [(&mut all.users, &own.users), (&mut all.groups, &own.groups)] {
            all.extend(own.iter().cloned());
            all.sort();
            all.dedup();
        }
        if all != own {
            self.changed(
                source,
                "it now also lists those whom the queues above admit",
            );
        }
        Some(all)
    }

    /// Sets `default-queue`, if it can name a queue that takes requests.
    pub fn default_queue(&mut self, pattern: &str, source: &Setting) {
        let pattern = pattern.strip_prefix("root.").unwrap_or(pattern);
        let is_possible = match pattern.strip_suffix(USER_PLACEHOLDER) {
            Some(_) => name::parent(pattern).is_some_and(|parent| self.settings.is_parent(parent)),
            None => self.settings.leaves().any(|leaf| leaf == pattern),
        };
        match is_possible && name::queue(&pattern.replace(USER_PLACEHOLDER, "user")).is_ok() {
            true if pattern == name::DEFAULT => {}
            true => {
                self.settings.default_queue = Some(pattern.to_owned());
                self.changed(source, format!("it is now default-queue = {pattern:?}"));
            }
            false => self.dropped(source, format!("no queue {pattern:?} takes requests")),
        }
    }

    /// Gives each top queue a cap on one user's running leases.
    pub fn cap_users(&mut self, source: &Setting) -> Result<()> {
        let count: u64 = source
            .value
            .parse()
            .map_err(|_| source.error("it must be a whole number (for example 10)"))?;
        let Some(count) = u16::try_from(count)
            .ok()
            .filter(|&count| usize::from(count) < limits::LEASES)
        else {
            self.dropped(
                source,
                format!("the box holds at most {} leases", limits::LEASES),
            );
            return Ok(());
        };
        self.ensure_a_queue();
        for queue in self
            .settings
            .queues
            .iter_mut()
            .filter(|queue| !queue.name.contains('.'))
        {
            queue.rules.max_running = Some(count);
        }
        self.changed(
            source,
            "it is now max-running, which counts a user's leases in each queue",
        );
        Ok(())
    }

    pub fn ensure_a_queue(&mut self) {
        if self.settings.queues.is_empty() {
            self.settings.queues = Settings::default().queues;
        }
    }

    /// Reads the result back, so that nothing is handed out that `config check` would refuse.
    pub fn finish(mut self, line: usize) -> Result<Import> {
        self.ensure_a_queue();
        self.notes.sort_by_key(|note| note.line);
        let toml = self.settings.to_toml();
        let queue_at = |fault: usize| {
            let starts = toml.lines().take(fault).filter(|&it| it == "[[queue]]");
            self.lines.get(starts.count().checked_sub(1)?).copied()
        };
        let checked = Settings::parse(&toml)
            .and_then(|settings| aliquot_config::compile(&settings, &[], None, &[]));
        match checked {
            Ok(_) => Ok(Import {
                settings: self.settings,
                notes: self.notes,
            }),
            Err(error) => Err(ImportError {
                line: error.line.and_then(queue_at).unwrap_or(line),
                message: format!("the result cannot be used: {}", error.message),
            }),
        }
    }
}

/// The `users` and `groups` that an entry needs, given whom its parent admits.
pub fn access_key(admitted: &Admitted, parent: &str, above: &Admitted) -> Option<Access> {
    // The root has no entry, so its list cannot be inherited.
    let inherited = if parent == name::ROOT { &None } else { above };
    let everyone = || Access {
        users: vec!["*".into()],
        groups: Vec::new(),
    };
    (admitted != inherited).then(|| admitted.clone().unwrap_or_else(everyone))
}

/// Reads `ann,bob staff,ml`: users, a space, groups.
pub fn access_list(raw: &str) -> Admitted {
    // A list on a line of its own is indented; only a lone leading space says "no users".
    let raw = if raw.contains('\n') {
        raw.trim()
    } else {
        raw.trim_end()
    };
    let joined = raw.split(',').enumerate().map(|(index, part)| {
        if index == 0 {
            part.trim_end()
        } else {
            part.trim()
        }
    });
    let joined = joined.collect::<Vec<_>>().join(",");
    let (users, groups) = joined.split_once(' ').unwrap_or((&joined, ""));
    let names = |list: &str| {
        let mut names: Vec<String> = list
            .split([',', ' '])
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect();
        names.sort();
        names.dedup();
        names
    };
    let access = Access {
        users: names(users),
        groups: names(groups),
    };
    (!access
        .users
        .iter()
        .chain(&access.groups)
        .any(|name| name == "*"))
    .then_some(access)
}

/// Why a setting that nothing took has no place in the result.
pub fn why_dropped(name: &str) -> &'static str {
    let name = name.to_lowercase().replace(['-', '_'], "");
    let reasons = [
        (
            "acladminister",
            "administrators are those of the whole box; see admins",
        ),
        (
            "userlimit",
            "a user may use all of a queue's limit unless user-limit is set",
        ),
        ("amresource", "there are no application masters"),
        ("amshare", "there are no application masters"),
        ("locality", "there is only one box"),
        (
            "preemption",
            "only queues with preemptible = true are preempted, and only for a guarantee or a reservation",
        ),
        ("resourcecalculator", "every resource is always counted"),
        (
            "maximumapplications",
            "the box holds at most 512 leases, held or waiting",
        ),
        (
            "maxparallelapps",
            "max-running is the nearest key, and it counts each user apart",
        ),
        (
            "maxrunning",
            "max-running is the nearest key, and it counts each user apart",
        ),
        (
            "maxapps",
            "max-running is the nearest key, and it counts each user apart",
        ),
    ];
    let last = name.rsplit(['.', ' ']).next().unwrap_or_default();
    reasons
        .iter()
        .find(|(word, _)| last.contains(word))
        .map_or("there is no such setting", |&(_, why)| why)
}
