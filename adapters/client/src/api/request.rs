//! All that the daemon can be asked, with the reply to each.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::units::is_default;
use super::*;

/// A request whose reply has a known type.
pub trait Call: Into<Request> {
    /// What the daemon answers when it succeeds.
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! requests {
    ($($op:ident($request:ty) -> $reply:ty;)*) => {
        /// Any request. Its kind is in `"op"`, beside its fields.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(tag = "op", rename_all = "snake_case")]
        #[allow(clippy::large_enum_variant, reason = "one is alive at a time")]
        pub enum Request {
            $(
                #[doc = concat!("Answered by [`", stringify!($reply), "`].")]
                $op($request),
            )*
        }

        $(
            impl From<$request> for Request {
                fn from(request: $request) -> Self {
                    Self::$op(request)
                }
            }

            impl Call for $request {
                type Reply = $reply;
            }
        )*
    };
}

requests! {
    Hello(Hello) -> Greeting;
    Acquire(Acquire) -> Lease;
    Release(Release) -> Ended;
    Renew(Renew) -> Lease;
    Attach(Attach) -> Lease;
    Adopt(Adopt) -> Lease;
    Quiesce(Quiesce) -> Done;
    Wait(Wait) -> Ended;
    Why(Why) -> Explanation;
    Status(GetStatus) -> Status;
    Events(GetEvents) -> EventPage;
    Subscribe(Subscribe) -> Subscribed;
    ConfigApply(ConfigApply) -> Applied;
    ConfigDiff(ConfigDiff) -> Difference;
    ConfigShow(ConfigShow) -> ConfigText;
    Entitle(Entitle) -> Applied;
    Drain(Drain) -> Applied;
    Resume(Resume) -> Applied;
    BoardInfo(GetBoardInfo) -> BoardInfo;
    BoardRead(BoardRead) -> FlashPiece;
    BoardBootloader(BoardBootloader) -> Done;
    BoardUse(BoardUse) -> BoardInfo;
    Stop(Stop) -> Done;
}

/// Asks who the daemon is. No client has to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hello {}

/// The answer to [`Hello`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Greeting {
    /// The daemon's version.
    pub version: String,
    /// Its process.
    pub pid: u32,
    /// Its home.
    pub home: String,
    /// Other Unix users can reach it.
    pub shared: bool,
    /// Who it takes the caller to be.
    pub user: String,
    /// The caller is an administrator.
    pub admin: bool,
    /// `builtin`, or the board's port.
    pub board: String,
    /// What MPS is doing, in words; absent if the daemon was not told to use it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mps: Option<String>,
    /// What is wrong with MPS, if anything is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mps_problem: Option<String>,
    /// The address at which it serves metrics.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metrics: Option<String>,
}

/// Asks for notices about the whole box on this connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subscribe {
    /// Every event from now on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub events: bool,
    /// The firmware's recent log records, and every one from now on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub logs: bool,
}

/// The answer to [`Subscribe`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subscribed {
    /// The `seq` of the last event before the subscription.
    pub seq: u64,
}

/// Stops the daemon. No lease ends. The connection closes once a new daemon could start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stop {}

/// A reply with nothing to say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Done {}
