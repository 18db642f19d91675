//! Snapshots: of the ledger as it is, under a new configuration, or from the host's copy.
//!
//! An upload's configuration takes the place of the old one in RAM, and is checked there before
//! anything is written. Its blob then goes straight into a new snapshot, and the rest of that is
//! written from RAM. One write commits it, so a power cut leaves the old rules or the new, in full.
//! Nothing is decided in between, and if the upload fails or is refused, RAM is read from flash again.

use aliquot_core::LeaseId;
use aliquot_journal::Flash;
use aliquot_wire::{
    Event, Features, Fields, List, MAX_BLOB, MAX_BLOB_PIECE, MAX_EVENT, Pack, Part, Purpose,
    Receipt, Rejection, Reply,
};

use crate::Platform;
use crate::line::{Phase, Turn};
use crate::record::{Standing, Stored};
use crate::recorder::{Logbook, Recorder};
use crate::requests::Outcome;
use crate::store::Absent;
use crate::walk::Walk;
use crate::work::{Job, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// Nothing has been written.
    Rules,
    /// A snapshot is open.
    Blob,
    /// The new configuration is in force in RAM.
    State,
}

#[derive(Clone, Copy, Debug)]
pub struct Upload {
    purpose: Purpose,
    stage: Stage,
    blob_bytes: usize,
    /// Proof for the request that commits.
    receipt: Option<Receipt>,
}

impl<F: Flash, P: Platform> Work<'_, F, P> {
    pub fn begin_upload(&mut self, purpose: Purpose) -> Result<(), Rejection> {
        match (purpose, self.line.phase, &self.store.standing) {
            (_, _, Err(Absent::Newer(_))) => return Err(Rejection::Unsupported),
            (_, _, Err(Absent::Unreadable)) => return Err(Rejection::Storage),
            (Purpose::Configure(_), Phase::Started, _) => {}
            (Purpose::Restore { .. }, Phase::Opened, _) => {}
            _ => return Err(Rejection::OutOfOrder),
        }
        if matches!(purpose, Purpose::Restore { .. }) {
            self.ledger.clear();
            // What was measured while the ledger was elsewhere has been counted there.
            (self.vigil.logbook, self.vigil.recorder) = (Logbook::new(), Recorder::new());
            (self.control.unstored).take_if(|it| matches!(it, Event::Sampled { .. }));
            self.ledger.set_granting(false);
        } else {
            // A new half-life counts from now.
            self.ledger.set_time(self.now());
        }
        self.staged.begin(self.ledger);
        self.control.upload = Some(Upload {
            purpose,
            stage: Stage::Rules,
            blob_bytes: 0,
            receipt: None,
        });
        self.line.reply(&Reply::Done);
        Ok(())
    }

    pub fn add_to_upload<'p>(&mut self, parts: List<'p, Part<'p>>) -> Result<(), Rejection> {
        self.with_upload(|work, upload| {
            parts.try_each(Rejection::Unsupported, |fields, part| {
                work.add_part(upload, part, fields)
            })
        })?;
        self.line.reply(&Reply::Done);
        Ok(())
    }

    pub fn commit_upload(&mut self) -> Result<(), Rejection> {
        self.with_upload(|work, upload| {
            upload.receipt = Some(Receipt {
                request: work.line.request_id(),
                lease: None,
            });
            work.reach(upload, Stage::State)
        })?;
        self.fit();
        if self.staged.sensors.is_empty() && self.staged.fittings.is_empty() {
            // The host will not say that it leaves.
            self.vigil.logbook.absorb(&Event::HostLeft);
        }
        self.senses.configure(&self.staged.sensors, 0, self.now_ms);
        if let Some(Event::Sensor { .. }) = self.control.unstored {
            // Its index is of the old list. The snapshot records who brakes.
            self.control.unstored = None;
        }
        self.control.job = Some(Job::Snapshot(Walk::Sensor(0)));
        Ok(())
    }

    /// Runs one step of the upload. Any failure ends it.
    fn with_upload(
        &mut self,
        step: impl FnOnce(&mut Self, &mut Upload) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let mut upload = self.control.upload.ok_or(Rejection::OutOfOrder)?;
        let result = step(self, &mut upload);
        self.control.upload = Some(upload);
        result.inspect_err(|_| self.abandon_upload())
    }

    /// Drops the upload. If it got past its checks, the host must join again.
    pub fn abandon_upload(&mut self) {
        let Some(upload) = self.control.upload.take() else {
            return;
        };
        (self.control.stale, self.control.keeps_session) = (true, upload.stage == Stage::Rules);
        if upload.stage > Stage::Rules {
            self.line.phase = self.line.phase.min(Phase::Opened);
        }
    }

    fn add_part(
        &mut self,
        upload: &mut Upload,
        part: &Part<'_>,
        fields: &Fields,
    ) -> Result<(), Rejection> {
        let restoring = matches!(upload.purpose, Purpose::Restore { .. });
        match part {
            Part::Config(item) if upload.stage == Stage::Rules => {
                self.staged.push_item(self.ledger, item, fields)
            }
            Part::Sensor(sensor) if upload.stage == Stage::Rules => {
                self.staged.push_sensor(fields.complete(*sensor))
            }
            Part::Fitting(fitting) if upload.stage == Stage::Rules => {
                self.staged.push_fitting(*fitting)
            }
            Part::Blob(piece) if upload.stage <= Stage::Blob => {
                upload.blob_bytes += piece.len();
                if piece.len() > MAX_BLOB_PIECE || upload.blob_bytes > MAX_BLOB {
                    return Err(Rejection::TooLarge);
                }
                self.reach(upload, Stage::Blob)?;
                self.page.clear();
                self.page.push(part).or(Err(Rejection::TooLarge))?;
                let stored = Stored::Parts(self.page.list());
                self.store.append_part(&stored).or(Err(Rejection::Storage))
            }
            Part::Past(past) if restoring => {
                self.reach(upload, Stage::State)?;
                self.ledger.restore_past(*past);
                Ok(())
            }
            Part::Budget(budget_mw) if restoring => {
                self.reach(upload, Stage::State)?;
                self.ledger.set_budget(Some(*budget_mw));
                Ok(())
            }
            Part::State(change) if restoring => {
                self.reach(upload, Stage::State)?;
                // One stale lease in the host's copy must not cost all the others. The host reads
                // the ledger back, and sees which were left out.
                let _ = self.ledger.apply_with_power(change, fields.stated_mw());
                Ok(())
            }
            _ => Err(Rejection::OutOfOrder),
        }
    }

    fn reach(&mut self, upload: &mut Upload, stage: Stage) -> Result<(), Rejection> {
        if upload.stage == Stage::Rules {
            self.staged.check(self.ledger).map_err(Rejection::Config)?;
            upload.stage = Stage::Blob;
            self.store.begin_snapshot().or(Err(Rejection::Storage))?;
        }
        if upload.stage < stage {
            upload.stage = Stage::State;
            self.staged.put_in_force(self.ledger);
        }
        Ok(())
    }

    pub fn begin_compaction(&mut self) {
        let walk = Walk::Blob(self.store.journal.snapshot());
        match self.store.begin_snapshot() {
            Ok(()) => self.control.job = Some(Job::Snapshot(walk)),
            Err(_) => self.fail_snapshot(),
        }
    }

    /// Writes one record of the open snapshot, or commits it. Erases get steps of their own, or the
    /// commit could need two with no look at the sensors in between.
    pub fn write_snapshot(&mut self, mut walk: Walk) {
        let written = if self.store.journal.wants_erase() {
            self.control.job = Some(Job::Snapshot(walk));
            self.store.erase_ahead().is_ok()
        } else if walk.is_complete() {
            self.commit_snapshot()
        } else {
            let turned = walk.turn(
                self.page,
                Features::OURS,
                self.store,
                &self.senses.guard,
                self.vigil,
                self.ledger,
            );
            let stored = Stored::Parts(self.page.list());
            self.control.job = Some(Job::Snapshot(walk));
            turned.is_ok() && self.store.append_part(&stored).is_ok()
        };
        if !written {
            self.fail_snapshot();
        }
    }

    fn fail_snapshot(&mut self) {
        self.control.job = None;
        self.control.stale = true;
        if self.control.upload.is_some() {
            self.abandon_upload();
            self.line.reply(&Reply::Rejected(Rejection::Storage));
        } else {
            self.postpone_snapshots();
        }
    }

    fn commit_snapshot(&mut self) -> bool {
        let before = self.store.standing;
        let Some(standing) = self.next_standing() else {
            return false;
        };
        if self.store.commit_snapshot(standing).is_err() {
            return false;
        }
        let Some(upload) = self.control.upload.take() else {
            log!(debug, "snapshot written");
            return true;
        };
        self.senses.act(self.ledger, self.platform);
        self.senses.tell_all(self.ledger);
        // The upload has taken effect. Its entry is only history, so a failure is nobody's error.
        match upload.purpose {
            Purpose::Configure(revision) => {
                log!(info, "configuration applied");
                let (event, mut notice) = (Event::Configured(revision), Pack::<MAX_EVENT>::new());
                let _always_fits = notice.push(&event);
                self.line.notify(notice.bytes(), &Fields::NONE);
                let _ = self.record(event, None);
                if self.line.turn() == Turn::Working {
                    self.control.outcome = Some(Outcome::Done);
                }
            }
            Purpose::Restore { .. } => {
                log!(info, "ledger written by the host");
                let fault = match before {
                    Err(Absent::Damaged(fault)) => Some(fault),
                    _ => None,
                };
                self.control.clock = None;
                self.count_this_start();
                let _ = self.record(Event::Restored { fault }, None);
                self.line.reply(&Reply::Done);
            }
        }
        true
    }

    fn next_standing(&self) -> Option<Standing> {
        let old = self.store.standing.ok();
        let mut standing = match self.control.upload {
            None => old?,
            Some(upload) => match upload.purpose {
                Purpose::Configure(revision) => Standing {
                    revision,
                    receipt: upload.receipt,
                    ..old?
                },
                Purpose::Restore { id, revision, host } => Standing {
                    boots: old.map_or(1, |old| old.boots),
                    // With no ledger, the session came from the host's nonce.
                    session_base: old
                        .map_or(self.line.request_id().session, |old| old.session_base),
                    ids_reserved: LeaseId(self.ledger.next_lease_id().0.saturating_sub(1)),
                    unheard: self.store.journal.next_number(),
                    ..Standing::new(id, revision, host)
                },
            },
        };
        standing.braking = self.senses.braking_sensors();
        Some(standing)
    }
}
