//! What a daemon can do beyond the first release of the socket API.

use serde::{Deserialize, Serialize};

/// The part of the answer to [`Hello`](super::Hello) that says what can be asked for. All of it is
/// empty from a daemon of the first release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Capabilities {
    /// What the daemon can do, by the names that the manual lists, such as `release_many`.
    pub capabilities: Vec<String>,
    /// What its arbiter can do beyond the first release, by name.
    pub board_features: Vec<String>,
    /// What newer firmware would add to that, in words.
    pub board_update_adds: Vec<String>,
}
