//! `[[queue]]` and `default-queue`.

use std::collections::BTreeMap;
use std::time::Duration;

use aliquot_core::{Quota, Resource, Shares, Weight, limits};

use super::devices::{known_label, label_of};
use super::document::{Result, Table, Value};
use crate::settings::{Idle, PartitionEntry, QueueEntry, Rules, Settings, USER_PLACEHOLDER};
use crate::{BadValue, Bound, ConfigError, name, parse_duration, resource_name, suggest};

const KEYS: &[&str] = &[
    "name",
    "capacity",
    "limit",
    "weight",
    "policy",
    "preemptible",
    "critical",
    "user-limit",
    "max-running",
    "max-time",
    "overuse",
    "require-caps",
    "idle-limit",
    "idle",
    "users",
    "groups",
    "partitions",
    "partition",
    "idle-time",
];

/// The queues, each after its parent and siblings as listed; `None` if the file has none.
pub fn read(file: &Table<'_>, partitions: &[PartitionEntry]) -> Result<Option<Vec<QueueEntry>>> {
    let tables = file.tables("queue", limits::QUEUES, KEYS)?;
    let listed: Vec<QueueEntry> = tables
        .iter()
        .map(|table| queue(table, partitions))
        .collect::<Result<_>>()?;
    for (index, queue) in listed.iter().enumerate() {
        check_place(queue, &listed[..index], &listed)
            .map_err(|why| ConfigError::new(queue.line, why))?;
    }
    Ok((!listed.is_empty()).then(|| in_tree_order(name::ROOT, &listed)))
}

fn in_tree_order(parent: &str, listed: &[QueueEntry]) -> Vec<QueueEntry> {
    let children = listed
        .iter()
        .filter(|queue| name::parent(&queue.name) == Some(parent));
    children
        .flat_map(|child| {
            [child.clone()]
                .into_iter()
                .chain(in_tree_order(&child.name, listed))
        })
        .collect()
}

fn check_place(
    queue: &QueueEntry,
    earlier: &[QueueEntry],
    all: &[QueueEntry],
) -> std::result::Result<(), String> {
    let name = &queue.name;
    if let Some(first) = earlier.iter().find(|first| first.name == *name) {
        return Err(format!(
            "queue {name:?} is listed twice; the first is on line {}",
            first.line.unwrap_or(1)
        ));
    }
    let levels = name.split('.').count();
    if levels > limits::LEVELS {
        return Err(format!(
            "queue {name:?} is {levels} levels deep, and the limit is {}",
            limits::LEVELS
        ));
    }
    let others = all
        .iter()
        .map(|other| other.name.as_str())
        .filter(|other| other != name);
    match name::parent(name) {
        None => Err("\"root\" is the top of the tree and owns the whole box; its policy goes at the top of the file".into()),
        Some(parent) if parent == name::ROOT && levels == 1 => Ok(()),
        Some(parent) if others.clone().any(|other| other == parent) => Ok(()),
        Some(parent) => {
            let same_level = others.filter(|other| other.split('.').count() == levels - 1);
            let hint = suggest::closest(parent, same_level).map_or_else(
                || format!("add a [[queue]] with name = {parent:?}"),
                |near| format!("did you mean {near:?}?"),
            );
            Err(format!("queue {name:?} has no parent {parent:?}; {hint}"))
        }
    }
}

fn queue(table: &Table<'_>, partitions: &[PartitionEntry]) -> Result<QueueEntry> {
    let name = table.require("name", "\"vision\"")?;
    let quota = quota(table, Quota::DEFAULT)?;
    let queue = QueueEntry {
        name: name.parse(queue_or_template)?,
        quota,
        partition_quotas: table
            .read("partition", |value| {
                partition_quotas(value, quota, partitions)
            })?
            .unwrap_or_default(),
        weight: table.parse("weight", weight)?,
        policy: table.keyword("policy")?.unwrap_or_default(),
        idle_time: table.parse("idle-time", parse_duration)?,
        rules: Rules {
            access: super::access(table, "users", "groups")?,
            partitions: table.list("partitions", |value| label_of(value, partitions))?,
            preemptible: table.keyword("preemptible")?,
            critical: table.keyword("critical")?,
            user_limit: table.read("user-limit", |value| shares(value, Bound::Limit))?,
            max_running: table.read("max-running", |value| value.integer("4"))?,
            max_time: table.parse("max-time", |text| bound("max-time", text))?,
            overuse: table.keyword("overuse")?,
            require_caps: table.keyword("require-caps")?,
            idle_limit: table.parse("idle-limit", |text| bound("idle-limit", text))?,
            idle: table.keyword("idle")?,
        },
        line: name.line(),
    };
    match table.get("idle-time") {
        Some(value) if !queue.is_template() => {
            Err(value.error("only a template, such as name = \"users.*\", has an idle-time"))
        }
        _ => Ok(queue),
    }
}

fn queue_or_template(text: &str) -> std::result::Result<String, BadValue> {
    match text.trim().strip_suffix(".*") {
        Some(parent) => Ok(name::child(name::queue(parent)?, name::TEMPLATE)),
        None if text.trim() == name::TEMPLATE => Ok(name::TEMPLATE.to_owned()),
        None => name::queue(text).map(str::to_owned),
    }
}

fn quota(table: &Table<'_>, default: Quota) -> Result<Quota> {
    Ok(Quota {
        capacity: table
            .read("capacity", |value| shares(value, Bound::Capacity))?
            .unwrap_or(default.capacity),
        limit: table
            .read("limit", |value| shares(value, Bound::Limit))?
            .unwrap_or(default.limit),
    })
}

fn partition_quotas(
    value: Value<'_>,
    default: Quota,
    partitions: &[PartitionEntry],
) -> Result<BTreeMap<String, Quota>> {
    if !value.is_table() {
        return Err(value.error(
            "write partitions = [\"fast\"] for access to a partition, or partition.fast = { capacity = \"50%\" } for a capacity in it",
        ));
    }
    let one = |entry: Value<'_>| {
        let label = known_label(entry.key, entry, partitions)?;
        if label == name::DEFAULT {
            return Err(entry
                .error("the queue's own capacity and limit are those of the default partition"));
        }
        Ok((
            label,
            quota(
                &entry.table("a queue's partition", &["capacity", "limit"])?,
                default,
            )?,
        ))
    };
    value.entries()?.into_iter().map(one).collect()
}

fn shares(value: Value<'_>, bound: Bound) -> Result<Shares> {
    if !value.is_table() {
        return value.parse(|text| bound.parse_uniform(text));
    }
    let table = value.table(value.key, &Resource::ALL.map(resource_name))?;
    let mut shares = bound.default_shares();
    for resource in Resource::ALL {
        if let Some(share) = table.parse(resource_name(resource), |text| {
            bound.parse_one(resource, text)
        })? {
            shares.set(resource, share);
        }
    }
    Ok(shares)
}

fn weight(text: &str) -> std::result::Result<Weight, BadValue> {
    text.parse::<Weight>()
        .map_err(|error| BadValue::new("weight", text, &error.to_string(), "2 or 0.5"))
}

fn bound(key: &'static str, text: &str) -> std::result::Result<Duration, BadValue> {
    match parse_duration(text)? {
        Duration::ZERO => Err(BadValue::new(
            key,
            text,
            "no job could run; leave it out for no bound",
            "12h",
        )),
        time => Ok(time),
    }
}

/// Refuses an `idle = "end"` that could never act.
pub fn check_idle(settings: &Settings) -> Result<()> {
    let takes_jobs = |queue: &&QueueEntry| !settings.is_parent(&queue.name);
    for queue in settings.queues.iter().filter(takes_jobs) {
        let rules = settings.rules(&queue.name);
        if rules.idle == Some(Idle::End) && rules.idle_limit.is_none() {
            let name = &queue.name;
            let why = format!(
                "queue {name:?} has idle = \"end\" and no idle-limit; add one, such as idle-limit = \"1h\""
            );
            return Err(ConfigError::new(queue.line, why));
        }
    }
    Ok(())
}

/// Checks that `default-queue` can name a queue that takes requests.
pub fn default_queue(value: Value<'_>, settings: &Settings) -> Result<String> {
    let text = value.text()?;
    let pattern = text.trim().strip_prefix("root.").unwrap_or(text.trim());
    let sample = pattern.replace(USER_PLACEHOLDER, "user");
    name::queue(&sample).map_err(|_| {
        value.error(BadValue::new(
            "default-queue",
            &text,
            "it is not a queue's name",
            "vision or users.{user}",
        ))
    })?;
    let parent = name::parent(pattern).unwrap_or(name::ROOT);
    let why = if pattern.contains(USER_PLACEHOLDER) {
        // Which users have a queue is only known when they ask.
        (!parent.contains(USER_PLACEHOLDER) && !settings.is_parent(parent)).then(|| {
            format!(
                "nothing makes its queues; add a template, a [[queue]] with name = {:?}",
                name::child(parent, name::TEMPLATE)
            )
        })
    } else if settings.is_parent(pattern) {
        Some("it has children, and only a queue with none takes requests".into())
    } else {
        (settings
            .queue(pattern)
            .or(settings.template_for(pattern))
            .is_none())
        .then(|| {
            format!(
                "there is no such queue; {}",
                suggest::hint(pattern, settings.leaves())
            )
        })
    };
    match why {
        Some(why) => Err(value.error(format!("default-queue cannot be {pattern:?}: {why}"))),
        None => Ok(pattern.to_owned()),
    }
}
