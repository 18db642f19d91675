//! `[[partition]]` and `[[device]]`.

use std::collections::BTreeMap;

use aliquot_core::limits;

use super::document::{Result, Table, Value};
use crate::settings::{DeviceEntry, PartitionEntry};
use crate::text::quoted;
use crate::{BadValue, format_size, name, parse_draw, parse_size, suggest};

const DEVICE_KEYS: &[&str] = &[
    "id",
    "gpu-mem",
    "power",
    "partition",
    "whole-only",
    "env",
    "count",
];
/// Stands for a device's number in the `id` of an entry with a `count`.
const NUMBER_PLACEHOLDER: &str = "{n}";

pub fn read(file: &Table<'_>) -> Result<(Vec<PartitionEntry>, Vec<DeviceEntry>)> {
    let mut partitions = Vec::new();
    for table in file.tables("partition", limits::PARTITIONS, &["name", "exclusive"])? {
        let exclusive = table.keyword("exclusive")?.unwrap_or(false);
        add_partition(
            &mut partitions,
            table.require("name", "\"fast\"")?,
            exclusive,
        )?;
    }
    // Once any label is listed, all must be, so that a misspelt one is caught.
    let all_listed = !partitions.is_empty();
    let mut devices: Vec<DeviceEntry> = Vec::new();
    for table in file.tables("device", limits::DEVICES, DEVICE_KEYS)? {
        let partition = table.read("partition", |label| {
            if !all_listed && label_of(label, &partitions).is_err() {
                add_partition(&mut partitions, label, false)?;
            }
            label_of(label, &partitions)
        })?;
        let device = DeviceEntry {
            id: String::new(),
            gpu_mem_mib: table.parse("gpu-mem", device_memory)?,
            power_mw: table.parse("power", |text| parse_draw(text, limits::DEVICE_POWER_MW))?,
            partition: partition.filter(|label| label != name::DEFAULT),
            whole_only: table.keyword("whole-only")?.unwrap_or(false),
            env: table.read("env", variables)?.unwrap_or_default(),
            line: table.line(),
        };
        let id_value = table.require("id", "\"GPU-1a2b\"")?;
        for id in ids(&table, id_value)? {
            if devices.iter().any(|earlier| earlier.id == id) {
                return Err(id_value.error(format!("device {id:?} is listed twice")));
            }
            devices.push(DeviceEntry {
                id,
                ..device.clone()
            });
        }
        if devices.len() > limits::DEVICES {
            return Err(table.error(format!(
                "this makes {} devices, and the limit is {}",
                devices.len(),
                limits::DEVICES
            )));
        }
    }
    Ok((partitions, devices))
}

/// The label that a value names, which must be known or be `default`.
pub fn label_of(value: Value<'_>, partitions: &[PartitionEntry]) -> Result<String> {
    known_label(value.text()?.trim(), value, partitions)
}

pub fn known_label(label: &str, at: Value<'_>, partitions: &[PartitionEntry]) -> Result<String> {
    let known = partitions
        .iter()
        .map(|partition| partition.name.as_str())
        .chain([name::DEFAULT]);
    match known.clone().any(|known| known == label) {
        true => Ok(label.to_owned()),
        false => Err(at.error(format!(
            "there is no partition {}; {}",
            quoted(label),
            suggest::hint(label, known)
        ))),
    }
}

fn add_partition(
    partitions: &mut Vec<PartitionEntry>,
    value: Value<'_>,
    exclusive: bool,
) -> Result<()> {
    let name = value.name(name::partition)?;
    if name == name::DEFAULT {
        return Err(
            value.error("\"default\" stands for the devices with no label; choose another name")
        );
    }
    if partitions.iter().any(|earlier| earlier.name == name) {
        return Err(value.error(format!("partition {name:?} is listed twice")));
    }
    if partitions.len() == limits::PARTITIONS {
        return Err(value.error(format!(
            "{name:?} is one partition more than the limit of {}",
            limits::PARTITIONS
        )));
    }
    partitions.push(PartitionEntry { name, exclusive });
    Ok(())
}

fn ids(table: &Table<'_>, id: Value<'_>) -> Result<Vec<String>> {
    let Some(count) = table.get("count") else {
        return Ok(vec![id.name(name::device)?]);
    };
    let pattern = id.text()?;
    if !pattern.contains(NUMBER_PLACEHOLDER) {
        return Err(id.error(
            "with a count, the id needs {n} for each device's number (for example \"gpu{n}\")",
        ));
    }
    let numbered = |number: usize| {
        let text = pattern.replace(NUMBER_PLACEHOLDER, &number.to_string());
        name::device(&text)
            .map(str::to_owned)
            .map_err(|error| id.error(error))
    };
    match count.integer("8")? {
        count @ 1..=limits::DEVICES => (0..count).map(numbered).collect(),
        other => Err(count.error(format!(
            "count is {other}, and must be from 1 to the limit of {} devices",
            limits::DEVICES
        ))),
    }
}

fn device_memory(text: &str) -> std::result::Result<u32, BadValue> {
    let why = format!(
        "a device has from 1MiB to {}",
        format_size(limits::DEVICE_MEM_MIB.into())
    );
    match parse_size(text)? {
        mib @ 1..=limits::DEVICE_MEM_MIB => Ok(mib),
        _ => Err(BadValue::new("size", text, &why, "24GiB")),
    }
}

fn variables(table: Value<'_>) -> Result<BTreeMap<String, String>> {
    let variable = |entry: Value<'_>| {
        let (key, value) = (entry.key, entry.text()?);
        let is_name = key.starts_with(|c: char| !c.is_ascii_digit())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name {
            let why = "it may hold letters, digits and _, and not start with a digit";
            return Err(entry.error(BadValue::new(
                "variable name",
                key,
                why,
                "HABANA_VISIBLE_DEVICES",
            )));
        }
        if value.contains('\0') {
            return Err(entry.error(format!(
                "the value of {key} holds a NUL, which no variable can"
            )));
        }
        Ok((key.to_owned(), value))
    };
    table.entries()?.into_iter().map(variable).collect()
}
