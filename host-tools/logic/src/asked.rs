//! A request for a lease, with the fields that it has gained since the first release.

use std::ops::Deref;

use aliquot_client::Acquire;
use aliquot_config::{DeviceNames, parse_draw};
use aliquot_core::limits::LEASE_POWER_MW;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// All of a request. In JSON its two parts are one object.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Asked {
    /// What the first release had, whose type is frozen.
    #[serde(flatten)]
    pub first: Acquire,
    /// The rest.
    #[serde(flatten)]
    pub newer: Newer,
}

/// The fields of `acquire` that the first release did not have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Newer {
    /// Its job is not to be held to its memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_caps: bool,
    /// How its variables name its devices, if not as the configuration says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_names: Option<DeviceNames>,
    /// It is to be refused if its `pid`, or a descendant, belongs to a lease already.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sole: bool,
    /// What it counts for against the power budget, such as `40W`, if not its share of its devices' power.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power: Option<String>,
}

impl Newer {
    const NAMES: [&str; 4] = ["no_caps", "device_names", "sole", "power"];

    /// Takes its fields out of a request.
    pub fn take(fields: &mut Map<String, Value>) -> serde_json::Result<Self> {
        let own = Self::NAMES.iter().filter_map(|&it| fields.remove_entry(it));
        Self::deserialize(Value::Object(own.collect()))
    }

    /// Its `power` in milliwatts, or zero if it states none.
    pub fn stated_mw(&self) -> Result<u32, aliquot_client::Error> {
        let parsed = (self.power.as_deref()).map(|text| parse_draw(text, LEASE_POWER_MW));
        parsed.unwrap_or(Ok(0)).map_err(crate::invalid)
    }

    /// Whether the first release could have asked the same.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl<'de> Deserialize<'de> for Asked {
    // A flattened field would no longer refuse unknown ones.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut fields = Map::deserialize(from)?;
        let newer = Newer::take(&mut fields).map_err(D::Error::custom)?;
        let first = Acquire::deserialize(Value::Object(fields)).map_err(D::Error::custom)?;
        Ok(Self { first, newer })
    }
}

impl From<Acquire> for Asked {
    fn from(first: Acquire) -> Self {
        let newer = Newer::default();
        Self { first, newer }
    }
}

impl Deref for Asked {
    type Target = Acquire;

    fn deref(&self) -> &Acquire {
        &self.first
    }
}
