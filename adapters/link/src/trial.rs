//! The steps of a board's self-test, which are the same through a daemon and without one.

use aliquot_sensors::{Sensor, Status};
use aliquot_wire::{Identity, Info, Probe, Rejection, Reply, Request};
use serde::{Deserialize, Serialize};

use crate::Counters;

/// One request of a self-test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trial {
    /// Asks for the arbiter's state.
    Info,
    /// Asks for these bytes back. At most [`MAX_LIST`](aliquot_wire::MAX_LIST) are sent.
    Echo(Vec<u8>),
    /// Tries a part of the board.
    Probe(Probe),
}

impl Trial {
    /// What goes over the link.
    pub fn request(&self) -> Request<'_> {
        match self {
            Self::Info => Request::Info,
            Self::Echo(bytes) => Request::Echo(&bytes[..bytes.len().min(aliquot_wire::MAX_LIST)]),
            Self::Probe(probe) => Request::Probe(*probe),
        }
    }
}

/// The arbiter's answer to a [`Trial`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// It was done.
    Done,
    /// It was not.
    Rejected(Rejection),
    /// The arbiter's state.
    Info(Info),
    /// The bytes that came back.
    Echo(Vec<u8>),
    /// A sensor and its state.
    Sensor(Sensor, Status),
}

impl Finding {
    /// What a reply says. One that answers no trial counts as out of order.
    pub fn of(reply: Reply<'_>) -> Self {
        match reply {
            Reply::Done => Self::Done,
            Reply::Rejected(rejection) => Self::Rejected(rejection),
            Reply::Info(info) => Self::Info(info),
            Reply::Echo(bytes) => Self::Echo(bytes.to_vec()),
            Reply::Sensor(sensor, status) => Self::Sensor(sensor, status),
            _ => Self::Rejected(Rejection::OutOfOrder),
        }
    }
}

/// A finding, with who gave it and how the link has fared so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// The answer.
    pub finding: Finding,
    /// The arbiter's greeting.
    pub identity: Identity,
    /// What has crossed the link.
    pub counters: Counters,
}
