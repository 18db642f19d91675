//! Reading a request, with what the socket API has gained since its first release.
//!
//! The types of that release are frozen in `aliquot-client`. What came later is taken off here, and
//! the rest of the line is read by them.

use aliquot_client::{Error, GetUsage, LeaseId, Release, Request, line};
use aliquot_link::Trial;
use aliquot_logic::asked::{Asked, Newer};
use aliquot_logic::backlog::JobRequest;
use aliquot_logic::invalid;
use aliquot_logic::keeper::Place;
use serde::Deserialize;
use serde_json::{Map, Value};

/// What `hello` lists, each as the manual describes it.
pub(crate) const CAPABILITIES: [&str; 13] = [
    "board_test",
    "caps",
    "jobs",
    "knows",
    "ledger",
    "out_of_memory",
    "place",
    "power",
    "release_many",
    "shutdown",
    "update",
    "usage",
    "watchdog",
];

/// A line from a client. Even a bad request may have an id to answer to.
pub(super) struct Incoming {
    pub id: Option<u64>,
    pub request: Result<Message, Error>,
}

/// A request.
pub(crate) struct Message {
    pub op: Op,
    /// The ledger that the client takes its lease to be in.
    pub ledger: Option<String>,
}

#[allow(clippy::large_enum_variant, reason = "few are alive at a time")]
pub(crate) enum Op {
    /// A request of the first release.
    First(Request),
    /// A `hello` with the newer words that the client knows.
    Knows(Vec<String>),
    /// An `acquire`, which is never in [`Op::First`].
    Acquire(Asked),
    SetBudget(SetBudget),
    SetWatchdog(SetWatchdog),
    ReleaseMany(ReleaseMany),
    /// A `release` with `shutdown`.
    ReleaseAtShutdown(Release),
    /// A `release` with `out_of_memory`.
    ReleaseOutOfMemory(Release),
    Place(Place),
    Job(JobRequest),
    Update(UpdateLease),
    Usage(GetUsage),
    BoardTest(Trial),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReleaseMany {
    pub leases: Vec<LeaseId>,
    #[serde(default)]
    pub done: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UpdateLease {
    pub lease: LeaseId,
    pub priority: Option<i32>,
    pub time: Option<String>,
    pub queue: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SetBudget {
    /// `None` goes back to the configured one.
    pub budget: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SetWatchdog {
    pub armed: bool,
}

impl Op {
    fn of(request: Request, newer: Newer) -> Self {
        match request {
            Request::Acquire(first) => Self::Acquire(Asked { first, newer }),
            other => Self::First(other),
        }
    }
}

impl From<Op> for Message {
    fn from(op: Op) -> Self {
        Self { op, ledger: None }
    }
}

impl From<Request> for Message {
    fn from(request: Request) -> Self {
        Op::of(request, Newer::default()).into()
    }
}

pub(super) fn parse(bytes: &[u8]) -> Incoming {
    let line::Incoming { id, request } = line::parse_request(bytes);
    let request = request.map(Message::from).or_else(|error| {
        let fields = serde_json::from_slice(bytes).map_err(|_| error)?;
        parse_newer(fields)
    });
    Incoming { id, request }
}

fn parse_newer(mut fields: Map<String, Value>) -> Result<Message, Error> {
    let bad = |error| invalid(format!("bad request: {error}"));
    let ledger = fields.remove("ledger").map(String::deserialize);
    let ledger = ledger.transpose().map_err(bad)?;
    let mut more = Newer::default();
    let newer = match fields.get("op").and_then(Value::as_str) {
        Some("acquire") => {
            more = Newer::take(&mut fields).map_err(bad)?;
            None
        }
        Some("hello") => (fields.remove("knows")).map(|it| Vec::deserialize(it).map(Op::Knows)),
        Some("release_many") => {
            let own = take_own(&mut fields, &["leases", "done"]);
            Some(ReleaseMany::deserialize(own).map(Op::ReleaseMany))
        }
        Some("release") => {
            let mut is_set = |name| {
                fields.get(name).is_some_and(Value::is_boolean)
                    && fields.remove(name) == Some(true.into())
            };
            let op: Option<fn(Release) -> Op> = match (is_set("shutdown"), is_set("out_of_memory"))
            {
                (true, _) => Some(Op::ReleaseAtShutdown),
                (false, true) => Some(Op::ReleaseOutOfMemory),
                (false, false) => None,
            };
            let names = ["lease", "done", "exit_status", "requeued_as"];
            op.map(|op| Release::deserialize(take_own(&mut fields, &names)).map(op))
        }
        Some("set_budget") => {
            let own = take_own(&mut fields, &["budget"]);
            Some(SetBudget::deserialize(own).map(Op::SetBudget))
        }
        Some("set_watchdog") => {
            let own = take_own(&mut fields, &["armed"]);
            Some(SetWatchdog::deserialize(own).map(Op::SetWatchdog))
        }
        Some("place") => {
            let own = take_own(&mut fields, &["lease", "with"]);
            Some(Place::deserialize(own).map(Op::Place))
        }
        Some("update") => {
            let own = take_own(&mut fields, &["lease", "priority", "time", "queue"]);
            Some(UpdateLease::deserialize(own).map(Op::Update))
        }
        Some("usage") => {
            let own = take_own(&mut fields, &["since_ms", "until_ms", "by"]);
            Some(GetUsage::deserialize(own).map(Op::Usage))
        }
        Some("board_test") => {
            let own = take_own(&mut fields, &["trial"]);
            Some(Trial::deserialize(&own["trial"]).map(Op::BoardTest))
        }
        Some(op) if JobRequest::OPS.contains(&op) => {
            let own = fields.keys().filter(|&name| name != "v" && name != "id");
            let own: Vec<String> = own.cloned().collect();
            let own = Map::from_iter(own.iter().filter_map(|name| fields.remove_entry(name)));
            fields.insert("op".into(), "hello".into());
            Some(JobRequest::deserialize(Value::Object(own)).map(Op::Job))
        }
        _ => None,
    };
    let first = line::parse_request(Value::Object(fields).to_string().as_bytes()).request?;
    let op = newer
        .transpose()
        .map_err(bad)?
        .unwrap_or(Op::of(first, more));
    Ok(Message { op, ledger })
}

/// Takes the fields of a newer request out. What is left is made a `hello`, which has no fields, so
/// that it is checked for all that it should be.
fn take_own(fields: &mut Map<String, Value>, names: &[&str]) -> Value {
    fields.insert("op".into(), "hello".into());
    let own = names.iter().filter_map(|&name| fields.remove_entry(name));
    Value::Object(own.collect())
}
