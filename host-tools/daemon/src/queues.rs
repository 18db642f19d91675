//! Names for the arbiter's handles, queues made on demand, entitlements and drains.

use std::collections::BTreeMap;

use aliquot_client::{Acquire, Applied, Code, Entitle, Error, EventKind, Request};
use aliquot_config::{Bound, name, suggest};
use aliquot_core::{DeviceId, PartitionId, QueueId, Quota};
use aliquot_link::{Edit, Rejection};

use crate::arbiter::Failure;
use crate::daemon::Daemon;
use crate::invalid;
use crate::socket::{Asker, Peer};

/// The file of [`MadeQueues`].
pub(crate) const MADE_QUEUES: &str = "queues.json";

/// The names of queues that were made on demand. The arbiter has only their identities.
pub(crate) type MadeQueues = BTreeMap<u32, String>;

impl Daemon {
    pub(crate) fn device_name(&self, id: DeviceId) -> &str {
        self.catalog.device_name(id).unwrap_or("?")
    }

    pub(crate) fn partition_name(&self, id: PartitionId) -> &str {
        self.catalog.partition_name(id).unwrap_or("?")
    }

    pub(crate) fn queue_name(&self, id: QueueId) -> &str {
        let made = || {
            self.made_queues()
                .find(|made| made.0 == id)
                .map(|made| made.1)
        };
        self.catalog.queue_name(id).or_else(made).unwrap_or("?")
    }

    /// The live queues that were made on demand.
    pub(crate) fn made_queues(&self) -> impl Iterator<Item = (QueueId, &str)> {
        let queues = self.ledger().config().queues.iter();
        let unlisted = queues.filter(|queue| self.catalog.queue_name(queue.id).is_none());
        unlisted.filter_map(|queue| Some((queue.id, self.made.get(&queue.identity)?.as_str())))
    }

    /// The handle of a queue that exists now.
    pub(crate) fn queue_id(&self, name: &str) -> Option<QueueId> {
        let made = || {
            self.made_queues()
                .find(|made| made.1 == name)
                .map(|made| made.0)
        };
        self.catalog.queue_id(name).or_else(made)
    }

    pub(crate) fn device_id(&self, id: &str) -> Result<DeviceId, Error> {
        let id = name::device(id).map_err(invalid)?;
        self.catalog.device_id(id).ok_or_else(|| {
            let hint = suggest::hint(id, self.catalog.device_names().map(|(id, _)| id));
            invalid(format!("there is no device {id:?}; {hint}"))
        })
    }

    fn partition_id(&self, label: Option<&str>) -> Result<PartitionId, Error> {
        let label = name::partition(label.unwrap_or(name::DEFAULT)).map_err(invalid)?;
        self.catalog.partition_id(label).ok_or_else(|| {
            let hint = suggest::hint(
                label,
                self.catalog.partition_names().map(|(label, _)| label),
            );
            invalid(format!("there is no partition {label:?}; {hint}"))
        })
    }

    pub(crate) fn partition_for(&self, asked: &Acquire) -> Result<PartitionId, Error> {
        match &asked.partition {
            Some(label) => self.partition_id(Some(label)),
            None => Ok(PartitionId::DEFAULT),
        }
    }

    /// Checks that `text` names a queue that exists or that a template would make.
    fn known_queue<'a>(&self, text: &'a str) -> Result<&'a str, Error> {
        let queue = name::queue(text).map_err(invalid)?;
        if self.queue_id(queue).is_some() || self.catalog.settings().template_for(queue).is_some() {
            return Ok(queue);
        }
        let listed = self.catalog.queue_names().skip(1).map(|(name, _)| name);
        let hint = suggest::hint(
            queue,
            listed.chain(self.made_queues().map(|(_, name)| name)),
        );
        Err(invalid(format!("there is no queue {queue:?}; {hint}")))
    }

    /// The queue that a request by `peer`, on behalf of `user`, goes to.
    pub(crate) fn queue_for(
        &mut self,
        peer: &Peer,
        user: &str,
        asked: Option<&str>,
    ) -> Result<String, Error> {
        let settings = self.catalog.settings();
        let queue = asked
            .map(str::to_owned)
            .or_else(|| settings.default_queue_for(user));
        let queue = queue.ok_or_else(|| {
            let choices = suggest::hint("", settings.leaves());
            invalid(format!(
                "there is no default queue, so name one with --queue; {choices}"
            ))
        })?;
        let queue = self.known_queue(&queue)?.to_owned();
        if self.is_admin(peer)
            || self
                .catalog
                .settings()
                .may_submit(&queue, user, &self.users.groups(peer))
        {
            return Ok(queue);
        }
        let message = format!(
            "{user} may not submit to {queue}; an administrator can add you to its `users` or `groups`"
        );
        Err(Error::new(Code::NotPermitted, message))
    }

    /// Makes `queue` from its template, then serves `request` again.
    pub(crate) fn make_queue(
        &mut self,
        asker: &Asker,
        queue: &str,
        request: Request,
    ) -> Result<(), Error> {
        let parent = name::parent(queue).and_then(|parent| self.catalog.queue_id(parent));
        let parent = parent.ok_or_else(|| invalid(format!("no template makes {queue}")))?;
        let identity = name::identity(queue);
        // A name is synced to disk, which a request that is sure to be refused should not cause.
        if let Err(refusal) = self.ledger().add_queue(parent, identity) {
            return Err(self.explain_failure(Failure::Rejected(Rejection::Refused(refusal)), None));
        }
        self.remember_queue(identity, queue)?;
        let (asker, queue) = (asker.clone(), queue.to_owned());
        self.ask(
            Edit::AddQueue { parent, identity },
            move |daemon, answer| match answer {
                // If the queue is there all the same, another request has just made it.
                Err(failure) if daemon.queue_id(&queue).is_none() => {
                    daemon
                        .clients
                        .fail(&asker, &daemon.explain_failure(failure, None));
                }
                _ => daemon.serve(asker, request),
            },
        );
        Ok(())
    }

    /// The name is on disk before the queue is in the ledger, so no queue is ever nameless.
    fn remember_queue(&mut self, identity: u32, queue: &str) -> Result<(), Error> {
        /// Names of queues that are gone are kept up to here, as they tend to come back.
        const MOST: usize = 1024;
        let queues = &self.ledger().config().queues;
        let is_live = |identity: u32| queues.iter().any(|queue| queue.identity == identity);
        if self.made.get(&identity).is_some_and(|known| known == queue) {
            return Ok(());
        }
        if is_live(identity) {
            let message =
                format!("the name {queue} has the same hash as another queue; pick another");
            return Err(Error::new(Code::Conflict, message));
        }
        let mut made = self.made.clone();
        if made.len() >= MOST {
            made.retain(|&identity, _| is_live(identity));
        }
        made.insert(identity, queue.to_owned());
        self.folder.save(MADE_QUEUES, &made).map_err(|error| {
            Error::new(
                Code::Unreachable,
                format!("the queue's name could not be stored: {error}"),
            )
        })?;
        self.made = made;
        Ok(())
    }

    pub(crate) fn entitle(&mut self, asker: &Asker, request: Entitle) -> Result<(), Error> {
        self.require_admin(&asker.peer, "change a queue's entitlement")?;
        self.require_arbiter()?;
        let parse = |bound: Bound, text: &Option<String>| {
            text.as_deref()
                .map(|text| bound.parse(text))
                .transpose()
                .map_err(invalid)
        };
        let capacity = parse(Bound::Capacity, &request.capacity)?;
        let limit = parse(Bound::Limit, &request.limit)?;
        let partition = self.partition_id(request.partition.as_deref())?;
        let name = self.known_queue(&request.queue)?.to_owned();
        let Some(queue) = self.queue_id(&name) else {
            return self.make_queue(asker, &name, request.into());
        };
        let entry = self.ledger().config().queue(queue);
        let old =
            entry.ok_or_else(|| invalid("root always has the whole box; name a queue below it"))?;
        let old = old.quotas[partition.index()];
        let quota = Quota {
            capacity: capacity.unwrap_or(old.capacity),
            limit: limit.unwrap_or(old.limit),
        };
        if self.ledger().entitle(queue, partition, quota) == Ok(None) {
            self.clients.reply(asker, &Applied::default());
            return Ok(());
        }
        self.ask_for(
            asker,
            Edit::Entitle {
                queue,
                partition,
                quota,
            },
            move |daemon, asker, _| {
                let (capacity, limit) = (
                    Bound::Capacity.format(&quota.capacity),
                    Bound::Limit.format(&quota.limit),
                );
                let what = format!("entitled {name} to capacity {capacity} and limit {limit}")
                    .replace('"', "");
                daemon.record_act(EventKind::Config, &asker.peer, &what, None);
                daemon.clients.reply(
                    asker,
                    &Applied {
                        changed: true,
                        warnings: Vec::new(),
                    },
                );
                Ok(())
            },
        );
        Ok(())
    }

    pub(crate) fn drain(&mut self, asker: &Asker, id: &str, drained: bool) -> Result<(), Error> {
        self.require_admin(&asker.peer, "drain or resume a device")?;
        self.require_arbiter()?;
        let device = self.device_id(id)?;
        let changed = self.ledger().drain(device, drained) != Ok(None);
        self.ask_for(
            asker,
            Edit::Drain { device, drained },
            move |daemon, asker, _| {
                let id = daemon.device_name(device).to_owned();
                let leases = daemon.leases_where(|lease| drained && lease.devices.contains(device));
                let warnings =
                    Vec::from_iter(leases.map(|leases| format!("{id} still has {leases}")));
                if changed {
                    let what = format!("{} {id}", if drained { "drained" } else { "resumed" });
                    daemon.record_act(EventKind::Device, &asker.peer, &what, Some(id));
                }
                daemon.clients.reply(asker, &Applied { changed, warnings });
                Ok(())
            },
        );
        Ok(())
    }
}
