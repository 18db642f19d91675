//! The host's half of each lease: whose it is, what holds it, and who is waiting to hear of it.
//!
//! The arbiter decides when a lease is granted and when it must go. This module decides when its
//! work is gone, which is the only time that a slice is given back.
//!
//! ```text
//! admit.rs   request ──► arbiter ──► record stored ──► reply
//! follow.rs  the arbiter's changes ──► notices, events
//! end.rs     told to end ──► holder done, processes gone ──► released ──► outcome
//! tend.rs    attach, adopt, renew
//! view.rs    a record as the API shows it
//! ```

mod admit;
mod end;
mod follow;
mod outcomes;
mod request;
mod tend;
mod view;

use std::collections::HashMap;
use std::io;

use aliquot_client::{self as api, Code, EndReason, Error, Hold};
use aliquot_core as core;
use aliquot_job::Jobs;
use serde::{Deserialize, Serialize};

use self::admit::Applicant;
use self::outcomes::Outcomes;
use crate::clock::Boot;
use crate::daemon::{Daemon, TimerId};
use crate::socket::{Asker, ClientId};
use crate::store::{Folder, Table};

/// What the daemon stores of a lease.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    /// The arbiter's half, as it was last heard. A damaged ledger is restored from these.
    pub lease: core::Lease,
    /// The boot of the host that it belongs to.
    pub boot: u64,
    /// Who asked, and so who may end it.
    pub uid: u32,
    pub user: String,
    pub queue: String,
    pub hold: Hold,
    pub asked_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Present while it ends with its connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tether: Option<Tether>,
    /// The processes that are stopped with it, and that it outlives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job: Option<aliquot_job::Record>,
    /// The processes that only count towards its memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    watched: Option<aliquot_job::Record>,
    /// Its time to live and its end, if the daemon has taken its deadline over from the arbiter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expiry: Option<(u64, u64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    #[serde(skip)]
    live: Live,
}

/// The process behind a connection, which stands in for it after a restart of the daemon.
#[derive(Clone, Serialize, Deserialize)]
struct Tether {
    /// Absent if the daemon cannot see that process.
    process: Option<aliquot_job::Record>,
}

/// A lease on its way out.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub reason: EndReason,
    /// The user who ended it, or the lease that it was preempted for.
    pub by: Option<String>,
    /// The client that holds it no longer uses it, or is no longer waited for.
    holder_done: bool,
    exit_status: Option<i32>,
    requeued_as: Option<api::LeaseId>,
}

/// What is known of a lease only while the daemon runs.
#[derive(Default)]
struct Live {
    /// The connection that gets its notices.
    attached: Option<ClientId>,
    /// Why it waits, as last heard.
    why: Option<core::Why>,
    /// Its holder has been told that it exists.
    acknowledged: bool,
    /// The watched processes are being killed, since the holder did not let go.
    evicting: bool,
    /// The arbiter has been asked to end it.
    freeing: bool,
    expiry_timer: Option<TimerId>,
    await_grant: Vec<Asker>,
    await_release: Vec<Asker>,
    await_end: Vec<Asker>,
}

impl Record {
    fn new(
        lease: core::Lease,
        boot: Boot,
        owner: (u32, String),
        queue: String,
        hold: Hold,
    ) -> Self {
        Self {
            lease,
            boot: boot.number(),
            uid: owner.0,
            user: owner.1,
            queue,
            hold,
            asked_ms: lease.since.0,
            pid: None,
            key: None,
            label: None,
            command: Vec::new(),
            tether: None,
            job: None,
            watched: None,
            expiry: None,
            ending: None,
            live: Live::default(),
        }
    }

    pub fn id(&self) -> u64 {
        self.lease.id.0
    }

    pub fn is_waiting(&self) -> bool {
        self.lease.state.is_waiting()
    }

    /// Whether ending the lease would stop any process.
    pub fn has_processes(&self) -> bool {
        self.job.is_some() || (self.watched.is_some() && self.hold == Hold::Connection)
    }
}

pub(crate) struct Leases {
    pub records: Table<Record>,
    outcomes: Outcomes,
    /// The processes of each [`Record::job`].
    pub jobs: Jobs,
    /// The processes of each [`Record::watched`].
    pub watched: Jobs,
    /// The holders that have not attached again since the daemon started.
    pub absent: Jobs,
    tethers: HashMap<ClientId, Tether>,
    /// Requests that are with the arbiter.
    applicants: HashMap<ClientId, Applicant>,
    /// Until when a request that finds no devices does not look for them again.
    no_looking_until_ms: u64,
    /// New leases whose replies wait for their records to be stored.
    unacknowledged: Vec<(u64, Asker, bool)>,
}

impl Leases {
    pub fn open(folder: &Folder) -> io::Result<Self> {
        Ok(Self {
            records: Table::open(folder.file("leases.jsonl"))?,
            outcomes: Outcomes::open(folder.file("outcomes.jsonl"))?,
            jobs: Jobs::new()?,
            watched: Jobs::new()?,
            absent: Jobs::new()?,
            tethers: HashMap::new(),
            applicants: HashMap::new(),
            no_looking_until_ms: 0,
            unacknowledged: Vec::new(),
        })
    }

    /// The known processes of a lease, for counting its GPU memory.
    pub fn pids(&mut self, id: u64) -> Vec<u32> {
        [self.jobs.pids(id), self.watched.pids(id)].concat()
    }

    /// A live lease, or the error that says what became of it.
    pub fn find(&self, id: api::LeaseId) -> Result<&Record, Error> {
        self.records
            .get(&id.0)
            .ok_or_else(|| match self.outcomes.get(id.0) {
                Some(ended) => {
                    Error::new(Code::Ended, format!("lease {id} ended: {}", ended.message))
                }
                None => Error::new(
                    Code::UnknownLease,
                    format!("there is no lease {id}; `aliquot status` lists them"),
                ),
            })
    }
}

impl Daemon {
    /// A live lease that the caller may change.
    pub(crate) fn own_lease(
        &mut self,
        asker: &Asker,
        id: api::LeaseId,
        verb: &str,
    ) -> Result<&Record, Error> {
        let is_admin = self.is_admin(&asker.peer);
        let record = self.leases.find(id)?;
        if record.uid == asker.peer.uid || is_admin {
            return Ok(record);
        }
        let owner = &record.user;
        let message =
            format!("lease {id} is {owner}'s; only they or an administrator may {verb} it");
        Err(Error::new(Code::NotPermitted, message))
    }

    /// Stores the changes to records, and only then acknowledges the new ones.
    pub(crate) fn store_leases(&mut self) -> io::Result<()> {
        let outcomes = self.leases.outcomes.flush();
        let records = self.leases.records.flush();
        for (id, asker, block) in std::mem::take(&mut self.leases.unacknowledged) {
            match &records {
                Ok(()) => self.acknowledge(id, asker, block),
                Err(error) => self.withdraw(id, &asker, error),
            }
        }
        records.and(outcomes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A daemon that could not read its predecessor's records would free running jobs' slices.
    #[test]
    fn version_1_of_a_record_is_pinned() {
        let stored = concat!(
            r#"{"lease":{"id":1,"request":{"user":7,"queue":1,"partition":0,"gpu":12012000,"#,
            r#""gpu_mem":0,"count":1,"excluded":0,"cpu":0,"mem":0,"priority":0,"time":0,"#,
            r#""service":false,"wait":0,"hold":"Processes"},"state":"Granted","devices":1,"#,
            r#""since":5001,"deadline":0,"serial":0,"guest":false},"boot":32,"uid":7,"user":"ana","#,
            r#""queue":"default","hold":"processes","asked_ms":5000,"pid":61,"key":"9a","label":"x","#,
            r#""command":["sh"],"tether":{"process":null},"#,
            r#""job":{"leader":{"keeper":{"id":{"start":500,"pid":61},"user":7}}},"#,
            r#""watched":{"cgroups":["/sys/fs/cgroup/a"]},"expiry":[10,5010],"#,
            r#""ending":{"reason":"released","by":"bo","holder_done":true,"exit_status":3,"#,
            r#""requeued_as":"2"}}"#
        );
        let record: Record = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
    }
}
