//! What each client has asked to be sent.

use std::collections::{HashMap, HashSet};

use aliquot_logic::caller::ClientId;

use crate::present::Dialect;

#[derive(Default)]
pub(super) struct Audience {
    /// Those that get every event.
    pub events: HashSet<ClientId>,
    /// Those that get the firmware's log.
    pub logs: HashSet<ClientId>,
    /// Those that know newer words.
    pub dialects: HashMap<ClientId, Dialect>,
}

impl Audience {
    pub fn forget(&mut self, client: ClientId) {
        self.events.remove(&client);
        self.logs.remove(&client);
        self.dialects.remove(&client);
    }
}
