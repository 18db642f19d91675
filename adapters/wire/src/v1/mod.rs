//! Version 1 of every value of the core and the sensors that is sent or stored.
//!
//! These definitions never change. They fix the order of fields and variants for the link and the
//! flash, and their names for JSON, whatever the types in RAM look like. What a value gains later
//! travels beside it, in [`Fields`](crate::Fields).
//!
//! Each is a `serde` remote definition, so a value is encoded where it lies, with no copy. Handles,
//! amounts, shares and times are numbers, and keep the encoding of their own types.

mod answers;
mod config;
mod lease;
mod sensor;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) use answers::{ConfigError, DeviceFigures, QueueFigures, Refusal, Why};
pub(crate) use config::ConfigItem;
pub(crate) use lease::{Cause, Change, Hold, Lease, Request};
pub(crate) use sensor::{Sensor, Status};

/// A value that is encoded as in version 1, for use outside a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct V1<T>(pub T);

macro_rules! encoded_as {
    ($($value:ty => $definition:ty,)*) => {$(
        impl Serialize for V1<$value> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$definition>::serialize(&self.0, serializer)
            }
        }

        impl<'de> Deserialize<'de> for V1<$value> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$definition>::deserialize(deserializer).map(Self)
            }
        }
    )*};
}

encoded_as! {
    aliquot_core::Change => Change,
    aliquot_core::Condition => answers::Condition,
    aliquot_core::ConfigItem => ConfigItem,
    aliquot_core::Lease => Lease,
    aliquot_core::Why => Why,
    aliquot_sensors::Sensor => Sensor,
}

/// An `Option` of [`Why`], which a remote definition cannot express.
pub(crate) mod optional_why {
    use aliquot_core::Why;

    use super::{Deserialize, Deserializer, Serialize, Serializer, V1};

    pub fn serialize<S: Serializer>(why: &Option<Why>, serializer: S) -> Result<S::Ok, S::Error> {
        why.map(V1).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Why>, D::Error> {
        Ok(Option::<V1<Why>>::deserialize(from)?.map(|why| why.0))
    }
}
