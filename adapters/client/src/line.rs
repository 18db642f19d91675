//! Lines to values and back, with no I/O.
//!
//! ```text
//! request   {"v":1,"id":7,"op":"release","lease":"17"}
//! reply     {"v":1,"id":7,"ok":{...}}
//!           {"v":1,"id":7,"error":{"code":"not_permitted","message":"..."}}
//! notice    {"v":1,"notice":"granted","lease":"17",...}
//! ```
//!
//! `id` is optional, and comes back on the reply. A request without `v` is version 1. An unknown
//! field is an error in a request, where it is likely a typing mistake that would change the grant,
//! and is ignored in a reply, so that the daemon can add fields.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{API_VERSION, Code, Error, Notice, Request};

/// The longest line that the daemon reads, newline included.
pub const MAX_LINE_BYTES: usize = 1 << 20;
/// The most leases in one `release_many` request.
pub const MAX_RELEASED: usize = 4096;

/// A line from a client. Even a bad request may have an id to answer to.
#[derive(Debug, PartialEq, Eq)]
pub struct Incoming {
    /// The client's number for the request.
    pub id: Option<u64>,
    /// The request, or what is wrong with it.
    pub request: Result<Request, Error>,
}

/// A line from the daemon.
#[derive(Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "one is alive at a time")]
pub enum Outgoing {
    /// The answer to a request. An error with no id may be about the connection as a whole.
    Reply {
        /// The client's number for the request.
        id: Option<u64>,
        /// The reply's object, or the refusal.
        result: Result<Value, Error>,
    },
    /// A notice.
    Notice(Notice),
}

/// Reads a client's line. No input makes it panic.
pub fn parse_request(line: &[u8]) -> Incoming {
    let mut id = None;
    let request = object(line).and_then(|mut fields| {
        id = take_number(&mut fields, "id")?;
        check_version(take_number(&mut fields, "v")?)?;
        Request::deserialize(Value::Object(fields))
            .map_err(|error| invalid(format!("bad request: {error}")))
    });
    Incoming { id, request }
}

/// Reads the daemon's line.
pub fn parse_outgoing(line: &[u8]) -> Result<Outgoing, Error> {
    let mut fields = object(line)?;
    let id = take_number(&mut fields, "id")?;
    let outgoing = if let Some(reply) = fields.remove("ok") {
        Ok(Outgoing::Reply {
            id,
            result: Ok(reply),
        })
    } else if let Some(error) = fields.remove("error") {
        Error::deserialize(error).map(|error| Outgoing::Reply {
            id,
            result: Err(error),
        })
    } else {
        Notice::deserialize(Value::Object(fields)).map(Outgoing::Notice)
    };
    outgoing.map_err(not_understood)
}

/// Appends a request's line to `out`.
pub fn write_request(out: &mut Vec<u8>, id: Option<u64>, request: &Request) {
    write(out, id, request);
}

/// Appends a reply's line to `out`.
pub fn write_reply<T: Serialize>(out: &mut Vec<u8>, id: Option<u64>, result: Result<&T, &Error>) {
    #[derive(Serialize)]
    #[serde(rename_all = "snake_case")]
    enum Body<'a, T> {
        Ok(&'a T),
        Error(&'a Error),
    }
    write(out, id, &result.map_or_else(Body::Error, Body::Ok));
}

/// Appends a notice's line to `out`.
pub fn write_notice(out: &mut Vec<u8>, notice: &Notice) {
    write(out, None, notice);
}

pub(crate) fn write<T: Serialize>(out: &mut Vec<u8>, id: Option<u64>, body: &T) {
    #[derive(Serialize)]
    struct Line<'a, T> {
        v: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<u64>,
        #[serde(flatten)]
        body: &'a T,
    }
    serde_json::to_writer(
        &mut *out,
        &Line {
            v: API_VERSION,
            id,
            body,
        },
    )
    .expect("API types are objects with string keys");
    out.push(b'\n');
}

fn object(line: &[u8]) -> Result<Map<String, Value>, Error> {
    serde_json::from_slice(line).map_err(|error| {
        invalid(format!(
            r#"each line must be one JSON object, such as {{"op":"status"}}: {error}"#
        ))
    })
}

fn take_number(fields: &mut Map<String, Value>, key: &str) -> Result<Option<u64>, Error> {
    let number = |value: Value| {
        value
            .as_u64()
            .ok_or_else(|| invalid(format!("\"{key}\" must be a whole number, such as 1")))
    };
    fields.remove(key).map(number).transpose()
}

fn check_version(version: Option<u64>) -> Result<(), Error> {
    match version {
        Some(version) if version != u64::from(API_VERSION) => Err(Error::new(
            Code::Version,
            format!(
                "the client speaks version {version} of the socket API and the daemon version \
                 {API_VERSION}; update the daemon, and restart it with `aliquot stop`"
            ),
        )),
        _ => Ok(()),
    }
}

fn invalid(message: String) -> Error {
    Error::new(Code::Invalid, message)
}

pub(crate) fn not_understood(error: serde_json::Error) -> Error {
    Error::new(
        Code::Version,
        format!(
            "the daemon's answer was not understood ({error}); if it is of another version, \
             restart it with `aliquot stop`, which ends no job"
        ),
    )
}
