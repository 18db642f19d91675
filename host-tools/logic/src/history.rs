//! An event, with the fields that it has gained since the first release.

use aliquot_client::Event;
use serde::{Deserialize, Serialize};

/// All of an event, as the history keeps it. In JSON its parts are one object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// What the first release had, whose type is frozen.
    #[serde(flatten)]
    pub event: Event,
    /// On `ended`, the power that the lease was asked for with, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stated_power_mw: Option<u32>,
}

impl From<Event> for Entry {
    fn from(event: Event) -> Self {
        Self {
            event,
            stated_power_mw: None,
        }
    }
}

/// All of the answer to a request for events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    /// The events, in the order of their numbers.
    pub events: Vec<Entry>,
}
