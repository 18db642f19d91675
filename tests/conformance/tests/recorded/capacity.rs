//! Hadoop's queue trees, through the importer, the compiler and the core.
//!
//! Where we differ on purpose, the difference is not just let pass: each [`Quirk`] rewrites the
//! input so as to ask our code for Hadoop's behaviour, and the numbers must then agree.

use std::collections::{BTreeMap, BTreeSet};

use aliquot_config::{Compiled, compile, name};
use aliquot_core::{QueueId, Resources, WarningKind, resolve};
use serde::Deserialize;

use crate::quirks::{
    QUIRKS, Quirk, RESOURCES, Tree, is_loosely_spelled, is_misread, respell, unscale,
};
use crate::{Verdict, Verdicts};

type Vector = [i64; 3];
/// Each queue's min and max, by its path.
type Table = BTreeMap<String, [Vector; 2]>;
type Warnings = BTreeSet<(String, String, Option<usize>)>;

#[derive(Deserialize)]
struct Case {
    id: String,
    legacy: bool,
    properties: BTreeMap<String, String>,
    cluster: Vector,
    error: Option<String>,
    #[serde(default)]
    partitions: BTreeMap<String, Vector>,
    #[serde(default)]
    auto_create: Vec<String>,
    #[serde(default)]
    expect: Table,
    #[serde(default)]
    expect_partitions: BTreeMap<String, Table>,
    #[serde(default)]
    exact: Vec<(String, usize, usize, i64)>,
    #[serde(default)]
    warnings: Warnings,
    #[serde(default)]
    flags: Vec<String>,
}

#[test]
fn vector_mode_equals_hadoop() {
    judge_all(false).assert_documented("Vector mode");
}

#[test]
fn legacy_mode_is_within_one_unit_per_level() {
    judge_all(true).assert_documented("Legacy mode");
}

fn judge_all(legacy: bool) -> Verdicts {
    let cases: Vec<Case> = crate::cases("capacity.jsonl");
    assert_eq!(cases.len(), 520);
    let mut verdicts = Verdicts::default();
    for mut case in cases.into_iter().filter(|case| case.legacy == legacy) {
        for (queue, bound, resource, value) in std::mem::take(&mut case.exact) {
            case.expect.get_mut(&queue).unwrap()[bound][resource] = value;
        }
        verdicts.add(&case.id, case.judge());
    }
    verdicts
}

impl Case {
    fn judge(&self) -> Verdict {
        let compiled = match (self.compile(&[]), self.error.as_deref()) {
            (Err(_), Some(_)) => return Ok(vec![]),
            (Err(error), None) => return self.why_refused().map(|rule| vec![rule]).ok_or(error),
            (Ok(compiled), _) => compiled,
        };
        self.check_that_children_fit(&compiled)?;
        match self.error.as_deref() {
            Some(
                "children_sum" | "mixed_types" | "children_exceed_parent" | "max_above_parent",
            ) => Ok(vec!["accepted"]),
            Some("auto_create_refused") if self.legacy => Ok(vec!["accepted"]),
            Some("syntax") if self.any_share(is_loosely_spelled) => Ok(vec!["loose spelling"]),
            Some(error) => Err(format!("Hadoop refuses it ({error})")),
            None => self.fewest_quirks().or_else(|difference| {
                self.why_not_comparable()
                    .map(|rule| vec![rule])
                    .ok_or(difference)
            }),
        }
    }

    fn why_refused(&self) -> Option<&'static str> {
        let is_deep = |path: &String| {
            !self
                .properties
                .keys()
                .any(|key| key.starts_with(&format!("{}.", path.rsplit_once('.').unwrap().0)))
        };
        match () {
            () if self.auto_create.iter().any(is_deep) => Some("one level on demand"),
            () => self.any_share(is_misread).then_some("misread spelling"),
        }
    }

    fn why_not_comparable(&self) -> Option<&'static str> {
        let is_managed = self
            .properties
            .keys()
            .any(|key| key.ends_with("auto-create-child-queue.enabled"));
        let is_above_f32 = |value: &str| {
            value
                .split(|c: char| !c.is_ascii_digit())
                .any(|it| it.parse().is_ok_and(|it: u64| it > 1 << 24))
        };
        match () {
            () if is_managed => Some("managed parent"),
            () if !self.legacy && self.any_share(is_above_f32) => Some("no floats"),
            () if !self.legacy => None,
            () if self.shares("capacity").any(|value| value.starts_with('[')) => {
                Some("one algorithm")
            }
            () => self
                .has_flag("children_exceed_parent")
                .then_some("always clamped"),
        }
    }

    /// The smallest set of quirks that makes our numbers Hadoop's.
    fn fewest_quirks(&self) -> Verdict {
        let mut sets: Vec<u32> = (0..1 << QUIRKS.len()).collect();
        sets.sort_by_key(|set| set.count_ones());
        let members = |set: u32| {
            QUIRKS
                .into_iter()
                .enumerate()
                .filter(move |(bit, _)| set >> bit & 1 == 1)
                .map(|(_, it)| it)
        };
        let found = sets.into_iter().find(|&set| {
            self.compare(&members(set).map(|it| it.0).collect::<Vec<_>>())
                .is_ok()
        });
        found
            .map(|set| members(set).map(|it| it.1).collect())
            .ok_or_else(|| self.compare(&[]).unwrap_err())
    }

    fn compare(&self, quirks: &[Quirk]) -> Result<(), String> {
        if quirks.contains(&Quirk::LegacyNeverClamps) && !self.legacy {
            return Err("that quirk is legacy mode's".into());
        }
        let compiled = self.compile(quirks)?;
        let labelled = self
            .expect_partitions
            .iter()
            .map(|(label, table)| (label.as_str(), self.partitions[label], table));
        for (label, total, expected) in [(name::DEFAULT, self.cluster, &self.expect)]
            .into_iter()
            .chain(labelled)
        {
            let (ours, warnings) = self.resolve(&compiled, label, total, quirks);
            for (path, [min, max]) in expected {
                let allowed = if self.legacy {
                    path.matches('.').count() as i64
                } else {
                    0
                };
                let is_near =
                    |a: &Vector, b: &Vector| a.iter().zip(b).all(|(a, b)| (a - b).abs() <= allowed);
                let [our_min, our_max] = &ours[path];
                // Our limits never pass a parent's, so those that do in Hadoop can only be lower here.
                let is_clamped = quirks.contains(&Quirk::LegacyNeverClamps)
                    && self.has_flag("max_exceeds_parent")
                    && (0..3).all(|it| our_max[it] <= max[it] + allowed);
                if !is_near(our_min, min) || !(is_near(our_max, max) || is_clamped) {
                    return Err(format!(
                        "{path} in {label} is {:?}, and Hadoop has {:?}",
                        ours[path],
                        [min, max]
                    ));
                }
            }
            // Hadoop also warns when weights round up past what is left; we do not.
            let theirs = self
                .warnings
                .iter()
                .filter(|it| it.0 != "QUEUE_OVERUTILIZED" || warnings.contains(it));
            let is_comparable = quirks.is_empty()
                && !self.legacy
                && self.partitions.is_empty()
                && !self.has_flag("float_artefact");
            if is_comparable && !theirs.eq(&warnings) {
                return Err(format!(
                    "the warnings are {warnings:?}, and Hadoop has {:?}",
                    self.warnings
                ));
            }
        }
        Ok(())
    }

    fn check_that_children_fit(&self, compiled: &Compiled) -> Result<(), String> {
        let (table, _) = self.resolve(compiled, name::DEFAULT, self.cluster, &[]);
        for (path, [min, max]) in &table {
            let children = table.iter().filter(|(child, _)| {
                child
                    .rsplit_once('.')
                    .is_some_and(|(parent, _)| parent == path)
            });
            for index in 0..3 {
                let sum: i64 = children.clone().map(|(_, [min, _])| min[index]).sum();
                if sum > min[index]
                    || min[index] > max[index]
                    || children
                        .clone()
                        .any(|(_, [_, own])| own[index] > max[index])
                {
                    return Err(format!("{path} does not hold its children: {table:?}"));
                }
            }
        }
        Ok(())
    }

    fn compile(&self, quirks: &[Quirk]) -> Result<Compiled, String> {
        let property = |(key, value): (&String, &String)| {
            format!(
                "<property><name>yarn.scheduler.capacity.{key}</name><value>{}</value></property>",
                respell(key, value, quirks)
            )
        };
        let xml = format!(
            "<configuration>{}</configuration>",
            self.properties.iter().map(property).collect::<String>()
        );
        let settings = aliquot_yarn::import(&xml)
            .map_err(|error| error.to_string())?
            .settings;
        if let Some((_, name)) = self
            .on_demand()
            .iter()
            .find(|(_, name)| settings.template_for(name).is_none())
        {
            return Err(format!("no template makes {name}"));
        }
        let mut compiled =
            compile(&settings, &[], None, &self.on_demand()).map_err(|error| error.to_string())?;
        for quota in compiled
            .config
            .queues
            .iter_mut()
            .flat_map(|queue| &mut queue.quotas)
        {
            unscale(&mut quota.capacity);
            unscale(&mut quota.limit);
        }
        Ok(compiled)
    }

    fn on_demand(&self) -> Vec<(QueueId, &str)> {
        QueueId::all()
            .skip(1)
            .zip(
                self.auto_create
                    .iter()
                    .map(|path| name::queue(path).unwrap()),
            )
            .collect()
    }

    fn resolve(
        &self,
        compiled: &Compiled,
        label: &str,
        total: Vector,
        quirks: &[Quirk],
    ) -> (Table, Warnings) {
        let names = compiled
            .catalog
            .queue_names()
            .chain(self.on_demand().into_iter().map(|(id, name)| (name, id)));
        let path = |name| {
            if name == name::ROOT {
                name::ROOT.to_owned()
            } else {
                format!("root.{name}")
            }
        };
        let paths: BTreeMap<QueueId, String> = names.map(|(name, id)| (id, path(name))).collect();
        let mut tree = Tree {
            config: compiled.config.clone(),
            partition: compiled.catalog.partition_id(label).unwrap(),
            total: Resources {
                mem: total[0] as u32,
                cpu: total[1] as u32,
                gpu: total[2] as u32,
                gpu_mem: 0,
            },
        };
        let is_skipped = |id: QueueId| {
            quirks.contains(&Quirk::NoCapacityNoLimit) && self.has_no_capacity(&paths[&id], label)
        };
        tree.imitate_limits(quirks.contains(&Quirk::ZeroLimitIsNoLimit), is_skipped);
        let mut warnings = Warnings::new();
        let limits = resolve(&tree.config, tree.partition, tree.total, |warning| {
            let resource = RESOURCES.iter().position(|&it| it == warning.resource);
            let (kind, resource) = match warning.kind {
                WarningKind::ChildrenScaledDown => ("BRANCH_DOWNSCALED", None),
                WarningKind::LimitAboveParent => ("QUEUE_MAX_RESOURCE_EXCEEDS_PARENT", resource),
                WarningKind::GuaranteeAboveLimit => ("QUEUE_EXCEEDS_MAX_RESOURCE", resource),
                WarningKind::Oversubscribed => ("QUEUE_OVERUTILIZED", resource),
                WarningKind::NoGuarantee => return,
            };
            warnings.insert((kind.into(), paths[&warning.queue].clone(), resource));
        });
        tree.imitate_guarantees(quirks);
        let guarantees = tree.bounds();
        let vector = |resources: Resources| RESOURCES.map(|it| resources[it].into());
        let row = |(id, path): (QueueId, String)| {
            (
                path,
                [
                    vector(guarantees[id.index()].guarantee),
                    vector(limits[id.index()].limit),
                ],
            )
        };
        (paths.into_iter().map(row).collect(), warnings)
    }

    /// Hadoop takes a bracket with no memory in it as no capacity at all.
    fn has_no_capacity(&self, path: &str, label: &str) -> bool {
        let infix = if label == name::DEFAULT {
            String::new()
        } else {
            format!("accessible-node-labels.{label}.")
        };
        let has_memory = |value: &str| {
            value
                .split(['[', ',', ']'])
                .any(|part| part.contains("memory") && part.contains(|c| matches!(c, '1'..='9')))
        };
        let capacity = self.properties.get(&format!("{path}.{infix}capacity"));
        self.auto_create.is_empty()
            && capacity.is_none_or(|value| value.starts_with('[') && !has_memory(value))
    }

    fn shares(&self, key: &str) -> impl Iterator<Item = &str> {
        let matching = self
            .properties
            .iter()
            .filter(move |(name, _)| name.rsplit('.').next() == Some(key));
        matching.map(|(_, value)| value.trim())
    }

    fn any_share(&self, test: impl Fn(&str) -> bool) -> bool {
        self.shares("capacity")
            .chain(self.shares("maximum-capacity"))
            .any(test)
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|it| it == flag)
    }
}
