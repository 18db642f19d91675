//! From a handle to its name and back.

use std::collections::BTreeMap;

use aliquot_client::{Code, Error};
use aliquot_config::{Catalog, name, suggest};
use aliquot_core::{DeviceId, Ledger, PartitionId, QueueId};

use crate::caller::Peer;
use crate::invalid;

/// Names of queues that are gone are kept up to here, as they tend to come back.
const MOST_MADE: usize = 1024;

/// The names of queues that were made on demand, by identity. The arbiter has only the identities.
pub type MadeQueues = BTreeMap<u32, String>;

/// All the names that a home knows.
#[derive(Clone, Debug)]
pub struct Names {
    /// Those in the configuration.
    pub catalog: Catalog,
    /// Those of queues that were made on demand.
    pub made: MadeQueues,
}

/// The names together with the ledger, which says which of them exist now.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    /// The names in the configuration.
    pub catalog: &'a Catalog,
    /// The ledger.
    pub ledger: &'a Ledger,
    made: &'a MadeQueues,
}

/// A queue to be made from its parent's template.
#[derive(Debug)]
pub struct NewQueue {
    /// Its parent.
    pub parent: QueueId,
    /// The number that stands for its name in the ledger.
    pub identity: u32,
    /// The [`Names::made`] that include it, unless the present ones do. They must be stored before
    /// the queue is made, so that no queue is ever nameless.
    pub made: Option<MadeQueues>,
}

impl Names {
    /// The names as they apply to `ledger`.
    pub fn over<'a>(&'a self, ledger: &'a Ledger) -> Lookup<'a> {
        Lookup {
            catalog: &self.catalog,
            made: &self.made,
            ledger,
        }
    }

    /// Whether `peer` may do what only administrators may.
    pub fn is_admin(&self, peer: &Peer) -> bool {
        peer.is_superior || (self.catalog.settings().admins).allows(&peer.user, &peer.groups)
    }
}

impl<'a> Lookup<'a> {
    /// A device's id.
    pub fn device_name(self, id: DeviceId) -> &'a str {
        self.catalog.device_name(id).unwrap_or("?")
    }

    /// A partition's label.
    pub fn partition_name(self, id: PartitionId) -> &'a str {
        self.catalog.partition_name(id).unwrap_or("?")
    }

    /// A queue's full name.
    pub fn queue_name(self, id: QueueId) -> &'a str {
        let made = || self.made_queues().find(|it| it.0 == id).map(|it| it.1);
        self.catalog.queue_name(id).or_else(made).unwrap_or("?")
    }

    /// The name of the queue with this identity, which may be gone by now.
    pub fn made_name(self, identity: u32) -> &'a str {
        self.made.get(&identity).map_or("?", String::as_str)
    }

    /// The live queues that were made on demand.
    pub fn made_queues(self) -> impl Iterator<Item = (QueueId, &'a str)> {
        let queues = self.ledger.config().queues.iter();
        let unlisted = queues.filter(move |queue| self.catalog.queue_name(queue.id).is_none());
        unlisted.filter_map(|queue| Some((queue.id, self.made.get(&queue.identity)?.as_str())))
    }

    /// The handle of a queue that exists now.
    pub fn queue_id(self, name: &str) -> Option<QueueId> {
        let made = || self.made_queues().find(|it| it.1 == name).map(|it| it.0);
        self.catalog.queue_id(name).or_else(made)
    }

    /// The handle of the device that a user has named.
    pub fn device_id(self, id: &str) -> Result<DeviceId, Error> {
        // That is how `status` shortens an id.
        if let Some((start, end)) = id.trim().split_once('…') {
            let all = || self.catalog.device_names();
            let fits =
                |(it, _): &(&str, _)| it.strip_prefix(start).is_some_and(|it| it.ends_with(end));
            if let [(_, only)] = Vec::from_iter(all().filter(fits))[..] {
                return Ok(only);
            }
            let hint = suggest::hint("", all().map(|(id, _)| id));
            return Err(invalid(format!("{id:?} does not name one device; {hint}")));
        }
        let id = name::device(id).map_err(invalid)?;
        self.catalog.device_id(id).ok_or_else(|| {
            let hint = suggest::hint(id, self.catalog.device_names().map(|(id, _)| id));
            invalid(format!("there is no device {id:?}; {hint}"))
        })
    }

    /// The handle of the partition that a user has named, or of the default one.
    pub fn partition_id(self, label: Option<&str>) -> Result<PartitionId, Error> {
        let Some(label) = label else {
            return Ok(PartitionId::DEFAULT);
        };
        let label = name::partition(label).map_err(invalid)?;
        self.catalog.partition_id(label).ok_or_else(|| {
            let labels = self.catalog.partition_names().map(|(label, _)| label);
            let hint = suggest::hint(label, labels);
            invalid(format!("there is no partition {label:?}; {hint}"))
        })
    }

    /// Checks that `text` names a queue that exists or that a template would make.
    pub fn known_queue(self, text: &str) -> Result<&str, Error> {
        let queue = name::queue(text).map_err(invalid)?;
        if self.queue_id(queue).is_some() || self.catalog.settings().template_for(queue).is_some() {
            return Ok(queue);
        }
        let listed = self.catalog.queue_names().skip(1).map(|(name, _)| name);
        let known = listed.chain(self.made_queues().map(|(_, name)| name));
        let hint = suggest::hint(queue, known);
        Err(invalid(format!("there is no queue {queue:?}; {hint}")))
    }

    /// The name of the queue that `user`'s request goes to.
    pub fn queue_for(self, user: &str, asked: Option<&str>) -> Result<String, Error> {
        let settings = self.catalog.settings();
        let queue = asked.map(str::to_owned);
        let queue = queue.or_else(|| settings.default_queue_for(user));
        let queue = queue.ok_or_else(|| {
            let choices = suggest::hint("", settings.leaves());
            invalid(format!(
                "there is no default queue, so name one with --queue; {choices}"
            ))
        })?;
        self.known_queue(&queue).map(str::to_owned)
    }

    /// How to make the queue with this name, which does not exist now.
    pub fn new_queue(self, queue: &str) -> Result<NewQueue, Error> {
        let parent = name::parent(queue).and_then(|parent| self.catalog.queue_id(parent));
        let parent = parent.ok_or_else(|| invalid(format!("no template makes {queue}")))?;
        let identity = name::identity(queue);
        let queues = &self.ledger.config().queues;
        let is_live = |identity: u32| queues.iter().any(|queue| queue.identity == identity);
        let made = match self.made.get(&identity) {
            Some(known) if known == queue => None,
            Some(_) if is_live(identity) => {
                let message =
                    format!("the name {queue} has the same hash as another queue; pick another");
                return Err(Error::new(Code::Conflict, message));
            }
            _ => {
                let mut made = self.made.clone();
                if made.len() >= MOST_MADE {
                    made.retain(|&identity, _| is_live(identity));
                }
                made.insert(identity, queue.to_owned());
                Some(made)
            }
        };
        Ok(NewQueue {
            parent,
            identity,
            made,
        })
    }
}
