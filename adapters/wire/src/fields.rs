//! Optional fields, which are all that version 2 adds to the encoding.
//!
//! ```text
//! value  =  field ...  value of version 1
//! field  =  80 00 | tag 1 | length 1 | contents
//! ```
//!
//! `80 00` is zero as an overlong varint, which postcard never writes, so no value of version 1
//! begins with it. A value with no fields has the same bytes in both versions. That keeps the usual
//! frames in one USB packet, and lets one reader take a journal whose history has both.
//!
//! A reader passes over an unknown field with an even tag. An odd tag says that the value would be
//! misread without the field, so a reader that does not know it refuses the value as newer.

use aliquot_core::{Change, ConfigItem, Ledger, Options, Span};
use aliquot_sensors::{Reading, Sensor};

use crate::pack::bare;
use crate::{DecodeError, Features, Pack, Part, TooLong};

const MARKER: [u8; 2] = [0x80, 0x00];

macro_rules! fields {
    ($($(#[$doc:meta])* $tag:literal => $name:ident: $type:ty, $feature:ident;)*) => {
        /// The optional fields of one value. Each says which values may have it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Fields {
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl Fields {
            /// No field.
            pub const NONE: Self = Self { $($name: None,)* };

            fn read(&mut self, tag: u8, contents: &[u8]) -> Result<(), DecodeError> {
                match tag {
                    $($tag => self.$name = Some(bare(contents)?),)*
                    _ if tag.is_multiple_of(2) => {}
                    _ => return Err(DecodeError::Newer),
                }
                Ok(())
            }

            /// Writes those that a reader with these features knows.
            pub(crate) fn write<const N: usize>(
                &self,
                reader: Features,
                pack: &mut Pack<N>,
            ) -> Result<(), TooLong> {
                $(if let Some(value) = &self.$name && reader.has(Features::$feature) {
                    pack.extend(&MARKER)?;
                    pack.extend(&[$tag])?;
                    pack.push_with_length(value)?;
                })*
                Ok(())
            }
        }
    };
}

// A tag keeps its meaning and its type for ever. The last word is the feature that a reader must
// have to be sent the field.
fields! {
    /// On [`Request::Open`](crate::Request::Open) to an arbiter of version 2, and on the reply to
    /// such a request: what the sender can do.
    0 => features: Features, NONE;
    /// On a notice that is not a change to the ledger: the number of its record.
    2 => record: u64, NUMBERED_EVENTS;
    /// On the settings of a configuration: [`Options::strict_reservations`].
    4 => strict_reservations: bool, WEIGHED_RESERVATIONS;
    /// On the same: [`Options::half_life`].
    6 => half_life: Span, PAST_USE;
    /// On the same: [`Options::power_budget_mw`].
    7 => power_budget_mw: u32, POWER;
    /// On a device: its [`Options::device_power_mw`]. On a `Submit`, and on the entry, the notice and
    /// the part that admit its lease: the power that it states.
    8 => power_mw: u32, POWER;
    /// On a queue: [`Options::critical`].
    9 => critical: bool, SHEDDING;
    /// On a sensor: its [`Sensor::shed`].
    11 => shed: Reading, SHEDDING;
}

impl Fields {
    /// Those of a part of a configuration that has these options. Defaults are left out.
    pub fn of_part(part: &Part<'_>, options: &Options) -> Self {
        match part {
            Part::Config(ConfigItem::Settings(_)) => Self {
                strict_reservations: options.strict_reservations.then_some(true),
                half_life: Some(options.half_life).filter(|&it| it != Span::ZERO),
                power_budget_mw: options.power_budget_mw,
                ..Self::NONE
            },
            Part::Config(ConfigItem::Device(device)) => {
                Self::with_power(*options.device_power_mw.get(device.id.index()).unwrap_or(&0))
            }
            Part::Config(ConfigItem::Queue(queue)) => Self {
                critical: options
                    .critical
                    .get(queue.id.index())
                    .copied()
                    .filter(|&it| it),
                ..Self::NONE
            },
            Part::Sensor(sensor) => Self {
                shed: sensor.shed,
                ..Self::NONE
            },
            _ => Self::NONE,
        }
    }

    /// Those of a part of `ledger`, which has these options. They are too large to copy for each.
    pub fn in_ledger(part: &Part<'_>, ledger: &Ledger, options: &Options) -> Self {
        match part {
            Part::State(Change::Admitted(lease)) => Self::with_power(ledger.stated_power(lease.id)),
            _ => Self::of_part(part, options),
        }
    }

    /// [`power_mw`](Self::power_mw) alone, unless it is zero.
    pub fn with_power(power_mw: u32) -> Self {
        Self {
            power_mw: Some(power_mw).filter(|&it| it != 0),
            ..Self::NONE
        }
    }

    /// The power that a lease with these fields states, or zero.
    pub fn stated_mw(&self) -> u32 {
        self.power_mw.unwrap_or(0)
    }

    /// Takes into `options` whatever these fields of `item` say of them.
    pub fn update(&self, item: &ConfigItem, options: &mut Options) {
        match item {
            ConfigItem::Settings(_) => {
                options.strict_reservations = self.strict_reservations.unwrap_or(false);
                options.half_life = self.half_life.unwrap_or(Span::ZERO);
                options.power_budget_mw = self.power_budget_mw;
            }
            ConfigItem::Device(device) => {
                if let Some(power_mw) = options.device_power_mw.get_mut(device.id.index()) {
                    *power_mw = self.power_mw.unwrap_or(0);
                }
            }
            ConfigItem::Queue(queue) => {
                if let Some(critical) = options.critical.get_mut(queue.id.index()) {
                    *critical = self.critical.unwrap_or(false);
                }
            }
            ConfigItem::Partition(_) => {}
        }
    }

    /// The sensor that came with these fields, with what they say of it.
    pub fn complete(&self, sensor: Sensor) -> Sensor {
        Sensor {
            shed: self.shed,
            ..sensor
        }
    }

    /// The fields that these bytes begin with, and the bytes after them.
    pub fn split(bytes: &[u8]) -> Result<(Self, &[u8]), DecodeError> {
        let mut fields = Self::NONE;
        let rest = fields.read_all(bytes)?;
        Ok((fields, rest))
    }

    /// The same in place.
    pub(crate) fn read_all<'b>(&mut self, mut bytes: &'b [u8]) -> Result<&'b [u8], DecodeError> {
        while let Some(field) = bytes.strip_prefix(&MARKER) {
            let (&[tag, length], rest) = field.split_first_chunk().ok_or(DecodeError::Malformed)?;
            let split = rest.split_at_checked(length.into());
            let (contents, rest) = split.ok_or(DecodeError::Malformed)?;
            self.read(tag, contents)?;
            bytes = rest;
        }
        Ok(bytes)
    }
}
