//! `capacity-scheduler.xml`, in legacy mode or in vector mode.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aliquot_config::{Access, PartitionEntry, QueueEntry, USER_PLACEHOLDER, name};
use aliquot_core::{Percent, Policy, Quota, Resource, Share, Shares, limits};

use crate::caps::RootMaximum;
use crate::properties::Properties;
use crate::tree::{self, Admitted, Tree};
use crate::xml::Element;
use crate::{Result, Setting, amounts};

const LABELS: &str = "accessible-node-labels";
/// What a queue with no `capacity` has: no guarantee.
const UNSTATED: Quota = Quota {
    capacity: Shares::splat(Share::Percent(Percent(0))),
    limit: Shares::ALL,
};

struct Converter {
    properties: Properties,
    tree: Tree,
    is_legacy: bool,
    /// By the [`infix`] of their partition.
    root_maximums: BTreeMap<String, RootMaximum>,
}

/// A queue on the way down.
struct Parent<'a> {
    /// Its path in the file, from `root`.
    path: &'a str,
    name: &'a str,
    admitted: &'a Admitted,
}

pub fn convert(top: &Element) -> Result<Tree> {
    let mut tree = Tree::new(top);
    let mut properties = Properties::read(top, &mut tree)?;
    if !properties
        .left()
        .any(|(key, _)| key.to_lowercase().starts_with("root."))
    {
        return Err(top.error("no property starts with yarn.scheduler.capacity.root, so this is not a capacity-scheduler.xml"));
    }
    let is_legacy = properties
        .take_flag("legacy-queue-mode.enabled")?
        .is_none_or(|(flag, _)| flag);
    let mut converter = Converter {
        properties,
        tree,
        is_legacy,
        root_maximums: BTreeMap::new(),
    };
    converter.partitions()?;
    converter.root(top)?;
    converter.box_wide()?;
    let Converter {
        properties,
        mut tree,
        ..
    } = converter;
    for (_, setting) in properties.left() {
        tree.dropped(setting, tree::why_dropped(&setting.name));
    }
    Ok(tree)
}

impl Converter {
    /// Node labels are defined elsewhere, so they are gathered from their uses.
    fn partitions(&mut self) -> Result<()> {
        let mut seen = BTreeSet::new();
        for (key, setting) in self.properties.left() {
            let labels: Vec<&str> = match key.split_once(&format!(".{LABELS}")) {
                Some((_, "")) => list(&setting.value).filter(|&label| label != "*").collect(),
                Some((_, rest)) => rest.split('.').nth(1).into_iter().collect(),
                None => continue,
            };
            for label in labels.into_iter().filter(|&label| seen.insert(label)) {
                name::partition(label).map_err(|error| setting.error(error))?;
                if self.tree.settings.partitions.len() == limits::PARTITIONS {
                    return Err(setting.error(format!(
                        "{label:?} is one label more than the limit of {} partitions",
                        limits::PARTITIONS
                    )));
                }
                self.tree.settings.partitions.push(PartitionEntry {
                    name: label.to_owned(),
                    exclusive: true,
                });
                self.tree.changed(setting, format!("{label:?} is now an exclusive partition; give it devices with partition = {label:?}"));
            }
        }
        Ok(())
    }

    fn root(&mut self, top: &Element) -> Result<()> {
        if let Some(setting) = self
            .properties
            .take("root.capacity")
            .filter(|it| it.value.parse() != Ok(Percent::ALL))
        {
            self.tree
                .dropped(&setting, "the root always has the whole box");
        }
        let labels = self
            .tree
            .settings
            .partitions
            .iter()
            .map(|it| infix(&it.name));
        for infix in labels.chain([String::new()]).collect::<Vec<_>>() {
            if let Some(setting) = self
                .properties
                .take(&format!("root.{infix}maximum-capacity"))
            {
                let shares = amounts::maximum(&setting, &mut self.tree)?;
                let maximum = RootMaximum::new(shares, setting, &mut self.tree);
                self.root_maximums.extend(maximum.map(|it| (infix, it)));
            }
        }
        if let Some(setting) = self.properties.take("root.ordering-policy") {
            self.tree.settings.policy = self.policy(&setting);
        }
        let admitted = self
            .properties
            .take_raw("root.acl_submit_applications")
            .and_then(|it| tree::access_list(&it.raw));
        self.children(&Parent {
            path: name::ROOT,
            name: name::ROOT,
            admitted: &admitted,
        })?;
        match self.tree.settings.queues.is_empty() {
            true => Err(top.error(
                "there are no queues: yarn.scheduler.capacity.root.queues is missing or empty",
            )),
            false => Ok(()),
        }
    }

    fn children(&mut self, parent: &Parent<'_>) -> Result<()> {
        if let Some(source) = self.properties.take(&format!("{}.queues", parent.path)) {
            let folded: BTreeSet<String> = list(&source.value).map(str::to_lowercase).collect();
            self.properties.case_matters |= folded.len() < list(&source.value).count();
            for part in list(&source.value) {
                let path = format!("{}.{part}", parent.path);
                let entry = self.tree.child(parent.name, part, &source)?;
                let name = entry.name.clone();
                let admitted = self.queue(entry, &[&path], UNSTATED, parent, &source)?;
                self.children(&Parent {
                    path: &path,
                    name: &name,
                    admitted: &admitted,
                })?;
            }
        }
        self.template(parent)
    }

    fn template(&mut self, parent: &Parent<'_>) -> Result<()> {
        let path = parent.path;
        let flexible = format!("{path}.auto-queue-creation-v2");
        let managed = self
            .properties
            .take_flag(&format!("{path}.auto-create-child-queue.enabled"))?;
        let (prefixes, default, source) = match (
            managed,
            self.properties.take_flag(&format!("{flexible}.enabled"))?,
        ) {
            (Some((true, source)), _) => (
                vec![format!("{path}.leaf-queue-template")],
                UNSTATED,
                source,
            ),
            (_, Some((true, source))) => (
                vec![
                    format!("{flexible}.leaf-template"),
                    format!("{flexible}.template"),
                ],
                Quota::DEFAULT,
                source,
            ),
            _ => return Ok(()),
        };
        let entry = QueueEntry::new(name::child(parent.name, name::TEMPLATE));
        self.tree.changed(
            &source,
            format!(
                "it is now the template {:?}, which makes leaves one level down",
                entry.name
            ),
        );
        let prefixes: Vec<&str> = prefixes.iter().map(String::as_str).collect();
        self.queue(entry, &prefixes, default, parent, &source)
            .map(drop)
    }

    /// Fills in and adds a queue whose keys are under `prefixes`, of which the first wins. It gives
    /// who may submit there.
    fn queue(
        &mut self,
        mut entry: QueueEntry,
        prefixes: &[&str],
        default: Quota,
        parent: &Parent<'_>,
        source: &Setting,
    ) -> Result<Admitted> {
        let quota = |this: &mut Self, infix: &str| {
            let mut quota = this.quota(prefixes, infix, default)?;
            if let Some(root) = this
                .root_maximums
                .get(infix)
                .filter(|_| parent.name == name::ROOT)
            {
                quota.limit = root.scale(&entry.name, quota.limit, &mut this.tree);
            }
            Ok(quota)
        };
        entry.quota = quota(self, "")?;
        for partition in self.tree.settings.partitions.clone() {
            let quota = quota(self, &infix(&partition.name))?;
            entry.partition_quotas.insert(partition.name, quota);
        }
        if let Some(setting) = self.take(prefixes, LABELS) {
            let all = self
                .tree
                .settings
                .partitions
                .iter()
                .map(|partition| partition.name.clone());
            let is_listed = |label: &String| {
                list(&setting.value).any(|listed| listed == label || listed == "*")
            };
            entry.rules.partitions = Some(all.filter(is_listed).collect())
                .filter(|_| !self.tree.settings.partitions.is_empty());
        }
        if let Some(setting) = self.take(prefixes, "ordering-policy") {
            entry.policy = self.policy(&setting);
        }
        if let Some(setting) = self.take(prefixes, "maximum-application-lifetime") {
            let seconds: i32 = setting
                .value
                .parse()
                .map_err(|_| setting.error("it must be whole seconds (for example 3600), or -1"))?;
            entry.rules.max_time =
                (seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs().into()));
        }
        let list = prefixes.iter().find_map(|prefix| {
            self.properties
                .take_raw(&format!("{prefix}.acl_submit_applications"))
        });
        let mut admitted = match list {
            Some(list) => self
                .tree
                .admitted(parent.admitted, &list.raw, &list.setting),
            None => parent.admitted.clone(),
        };
        if let Some(setting) = self
            .take(prefixes, "state")
            .filter(|setting| !setting.is("running"))
        {
            self.tree
                .changed(&setting, "it is now users = [], which admits nobody");
            admitted = Some(Access::default());
        }
        entry.rules.access = tree::access_key(&admitted, parent.name, parent.admitted);
        self.tree.push(entry, source)?;
        Ok(admitted)
    }

    fn take(&mut self, prefixes: &[&str], key: &str) -> Option<Setting> {
        prefixes
            .iter()
            .find_map(|prefix| self.properties.take(&format!("{prefix}.{key}")))
    }

    fn quota(&mut self, prefixes: &[&str], infix: &str, mut quota: Quota) -> Result<Quota> {
        if let Some(setting) = self.take(prefixes, &format!("{infix}capacity")) {
            quota.capacity = amounts::capacity(&setting, &mut self.tree)?;
        }
        let Some(setting) = self.take(prefixes, &format!("{infix}maximum-capacity")) else {
            return Ok(quota);
        };
        let is_absolute = Resource::ALL
            .iter()
            .any(|&it| matches!(quota.capacity.get(it), Share::Absolute(_)));
        if self.is_legacy && !is_absolute && setting.value.starts_with('[') {
            self.tree.dropped(&setting, "legacy mode ignores it on a queue whose capacity is not absolute; set limit to enforce it");
        } else {
            quota.limit = amounts::maximum(&setting, &mut self.tree)?;
            if quota.limit == UNSTATED.capacity {
                self.tree.changed(
                    &setting,
                    "a limit of 0% allows nothing; remove it if it meant no limit",
                );
            }
        }
        Ok(quota)
    }

    fn policy(&mut self, setting: &Setting) -> Policy {
        let (policy, detail) = match setting.value.to_lowercase().as_str() {
            "fifo" => return Policy::Fifo,
            "utilization" => return Policy::Capacity,
            "fair" => (Policy::Fair, "fair now looks at gpu, not at memory"),
            "priority-utilization" => (
                Policy::Capacity,
                "it is now capacity, since queues have no priority",
            ),
            _ => (Policy::Drf, "there is no such policy, so it is now drf"),
        };
        self.tree.changed(setting, detail);
        policy
    }

    fn box_wide(&mut self) -> Result<()> {
        if let Some(setting) = self.properties.take("user.max-parallel-apps") {
            self.tree.cap_users(&setting)?;
        }
        if let Some(setting) = self
            .properties
            .take("queue-mappings")
            .filter(|setting| !setting.value.is_empty())
        {
            // Of all the mappings, only one that is for every user has a counterpart.
            match list(&setting.value).find_map(|mapping| mapping.strip_prefix("u:%user:")) {
                Some(queue) => self
                    .tree
                    .default_queue(&queue.replace("%user", USER_PLACEHOLDER), &setting),
                None => self
                    .tree
                    .dropped(&setting, "there is one default-queue for all users"),
            }
            if list(&setting.value).count() > 1 && self.tree.settings.default_queue.is_some() {
                self.tree
                    .changed(&setting, "its other mappings are dropped");
            }
        }
        Ok(())
    }
}

/// What a queue's keys for the partition `label` have before their last part.
fn infix(label: &str) -> String {
    format!("{LABELS}.{label}.")
}

fn list(value: &str) -> impl Iterator<Item = &str> {
    value
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}
