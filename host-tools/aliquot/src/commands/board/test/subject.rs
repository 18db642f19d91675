//! The board under test, whoever holds its port.

use aliquot_board::{Address, OpenError, Port, usb};
use aliquot_client::{Client, Code, Hello};
use aliquot_link::wire::{Identity, Info};
use aliquot_link::{Counters, Finding, Observation, Trial};
use serde_json::json;

use super::super::direct::Direct;
use super::super::route::{Route, open_failure, route};
use crate::{Context, Failure};

pub struct Subject {
    /// Its port, as the test began.
    pub name: String,
    way: Way,
}

enum Way {
    Daemon(Box<Client>),
    Direct(Place, Option<Box<Direct>>),
}

/// Where to find the board again. One on USB may come back under another name.
enum Place {
    Usb(u64),
    At(Address),
}

/// What the board says of itself, and how the link has fared.
pub struct State {
    pub identity: Identity,
    pub info: Info,
    pub counters: Counters,
}

impl Subject {
    pub fn find(context: &Context) -> Result<Self, Failure> {
        match route(context, false)? {
            Route::Daemon(mut client) => {
                if !(client.capabilities()?.capabilities).contains(&"board_test".into()) {
                    let message = "the daemon that runs is too old to test the board; restart it, which ends no job";
                    return Err(aliquot_client::Error::new(Code::Version, message).into());
                }
                let name = client.call(Hello {})?.board;
                let way = Way::Daemon(client);
                Ok(Self { name, way })
            }
            Route::Direct(address) => {
                let port = open(&address)?;
                let address = port.address().clone();
                let is_it = |board: &usb::Attached| matches!(&address, Address::Serial(path) if *path == board.path);
                let on_usb = usb::list().into_iter().find(is_it);
                let (name, board) = (address.to_string(), greet(port)?);
                let place = on_usb.map_or(Place::At(address), |board| Place::Usb(board.id));
                let way = Way::Direct(place, Some(board));
                Ok(Self { name, way })
            }
        }
    }

    pub fn is_behind_daemon(&self) -> bool {
        matches!(self.way, Way::Daemon(_))
    }

    pub fn state(&mut self) -> Result<State, Failure> {
        match self.observe(&Trial::Info)? {
            Observation {
                finding: Finding::Info(info),
                identity,
                counters,
            } => Ok(State {
                identity,
                info,
                counters,
            }),
            other => Err(unexpected(&other.finding)),
        }
    }

    pub fn ask(&mut self, trial: &Trial) -> Result<Finding, Failure> {
        Ok(self.observe(trial)?.finding)
    }

    fn observe(&mut self, trial: &Trial) -> Result<Observation, Failure> {
        let (place, open) = match &mut self.way {
            Way::Daemon(client) => {
                let request = json!({"op": "board_test", "trial": trial});
                return Ok(client.call_untyped(&request, false)?);
            }
            Way::Direct(place, open) => (place, open),
        };
        let mut board = open.take().map_or_else(|| greet(place.open()?), Ok)?;
        let observation = board.ask(&trial.request());
        let lost = |error| Failure::unreachable(format!("the link was lost: {error}"));
        *open = observation.is_ok().then_some(board);
        observation.map_err(lost)
    }
}

impl Place {
    fn open(&self) -> Result<Port, Failure> {
        match self {
            Self::At(address) => open(address),
            Self::Usb(id) => match usb::list().into_iter().find(|board| board.id == *id) {
                Some(board) => open(&Address::Serial(board.path)),
                None => Err(Failure::unreachable("the board is no longer on USB")),
            },
        }
    }
}

fn open(address: &Address) -> Result<Port, Failure> {
    Port::open(address, None).map_err(|error| match error {
        OpenError::NoBoard | OpenError::InBootloader | OpenError::Absent(_) => {
            Failure::unreachable(error)
        }
        _ => open_failure(&error),
    })
}

fn greet(port: Port) -> Result<Box<Direct>, Failure> {
    let address = port.address().clone();
    let cannot =
        |why: &dyn std::fmt::Display| Failure::unreachable(format!("cannot test {address}: {why}"));
    let board = Direct::greet(port).map_err(|error| cannot(&error))?;
    match board.identity.versions.agreed() {
        Some(_) => Ok(Box::new(board)),
        None => Err(cannot(&"it speaks another protocol")),
    }
}

pub fn unexpected(finding: &Finding) -> Failure {
    Failure::other(format!("the board answered {finding:?}"))
}
