//! What `run` says on standard error. A job that starts at once and ends well gets no message.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use aliquot_client::{Ended, Enforcement, Error, Lease, LeaseId, LeaseState};
use aliquot_config::{format_duration, format_size};
use aliquot_job::Limits;
use aliquot_logic::gpu_use::GpuUse;

use crate::output;

#[derive(Debug)]
pub struct Reporter {
    json: bool,
    quiet: bool,
    /// Since when the job has been waiting, and the last reason that was given.
    waiting: Option<(Instant, Option<String>)>,
}

impl Reporter {
    pub fn new(json: bool, quiet: bool) -> Self {
        Self {
            json,
            quiet,
            waiting: None,
        }
    }

    /// Gives the reason, if it is new.
    pub fn waiting(&mut self, lease: &Lease) {
        let since = match self.waiting.take() {
            Some((since, reason)) if reason == lease.reason => since,
            earlier => {
                let reason = lease.reason.as_deref().unwrap_or("there is no room now");
                self.state(lease, format_args!("is waiting: {reason}"));
                earlier.map_or_else(Instant::now, |(since, _)| since)
            }
        };
        self.waiting = Some((since, lease.reason.clone()));
    }

    pub fn granted(&mut self, lease: &Lease) {
        let waited = self.waiting.take().map(|(since, _)| since.elapsed());
        if waited.is_some() || self.json {
            let holding = crate::commands::acquire::holding(lease, " and ");
            let waited = format_duration(rounded(waited.unwrap_or_default()));
            self.state(lease, format_args!("has {holding}, after {waited}"));
        }
    }

    pub fn ending(&self, lease: &Lease) {
        if self.json {
            return self.state(lease, "");
        }
        stopping(lease, lease.reason.as_deref().unwrap_or("it must end"));
    }

    /// A job under `--lease` is being ended.
    pub fn guest_ending(&self, lease: &Lease) {
        if !self.json {
            let why = format_args!("`aliquot why {}` says if the lease is ending", lease.lease);
            stopping(lease, why);
        }
    }

    pub fn nearly_up(&self, lease: LeaseId, left_ms: u64) {
        let left = format_duration(Duration::from_secs(left_ms.div_ceil(1000)));
        output::warning(format_args!(
            "the time of lease {lease} is up in {left}, and this shell will then be ended; save your work"
        ));
    }

    pub fn requeued(&mut self, old: LeaseId, new: LeaseId) {
        self.waiting = None;
        self.note(format_args!("lease {old} goes back in line as lease {new}"));
    }

    pub fn disconnected(&self, stopped: bool) {
        self.note(if stopped {
            "the daemon was stopped; keeping our place until any aliquot command starts it again"
        } else {
            "lost the daemon; keeping our place until it is back"
        });
    }

    pub fn stragglers(&self, count: usize) {
        match count {
            0 => {}
            1 => self.note("the command left a process behind; stopping it"),
            _ => self.note(format_args!(
                "the command left {count} processes behind; stopping them"
            )),
        }
    }

    /// Says what is amiss with a lease that goes on, if anything is.
    pub fn remark(&self, lease: &Lease) {
        if let (LeaseState::Granted, Some(remark)) = (lease.state, &lease.reason) {
            output::warning(format_args!("lease {}: {remark}", lease.lease));
        }
    }

    pub fn overuse(&self, lease: &Lease) {
        if lease.state == LeaseState::Granted && lease.reason.is_some() {
            return self.remark(lease);
        }
        let used = lease.gpu_mem_used_mib.map_or("more".into(), format_size);
        let leased = format_size(lease.gpu_mem_mib * u64::from(lease.count.max(1)));
        output::warning(format_args!(
            "the job uses {used} of GPU memory, and lease {} is for {leased}",
            lease.lease
        ));
    }

    pub fn lost(&self, Ended { lease, message, .. }: &Ended) {
        output::warning(format_args!(
            "the job goes on without lease {lease}: {message}"
        ));
    }

    /// `refusal` is why the system daemon gave the job no cgroup.
    pub fn not_limited(&self, is_shared: bool, refusal: Option<&Error>) {
        let why = refusal.map_or("no cgroup with their controllers can be had", |it| {
            &it.message
        });
        output::warning(format_args!(
            "--cpu and --mem are counted but not enforced: {why}"
        ));
        if !self.quiet {
            output::hint(match is_shared {
                true => "`systemctl status aliquot-jobs` shows the unit that holds the cgroups",
                false => "the system daemon enforces them: `sudo systemctl enable --now aliquot`",
            });
        }
    }

    pub fn out_of_memory(&self, limits: Limits) {
        let limit = format_size(limits.mem_mib.unwrap_or_default().into());
        output::warning(format_args!(
            "the kernel killed a process of the job for want of memory; --mem is {limit}"
        ));
    }

    /// Standard output is the job's, so with `--json` the lease goes to standard error.
    fn state(&self, lease: &Lease, words: impl Display) {
        if !self.json {
            self.note(format_args!("lease {} {words}", lease.lease));
        } else if let Ok(mut shown) = serde_json::to_value(lease) {
            // A notice has only the old word for a cap, which cannot have slipped before the job starts.
            let is_new = (lease.state, lease.enforcement)
                == (LeaseState::Granted, Some(Enforcement::Watched));
            let capped = is_new && lease.env.contains_key(aliquot_caps::VARIABLE);
            GpuUse {
                capped,
                ..GpuUse::default()
            }
            .spell_out(&mut shown);
            let _ = io::stderr().write_all(format!("{shown}\n").as_bytes());
        }
    }

    fn note(&self, message: impl Display) {
        if !self.quiet && !self.json {
            output::note(message);
        }
    }
}

fn stopping(lease: &Lease, reason: impl Display) {
    let grace = format_duration(Duration::from_millis(lease.grace_ms));
    output::warning(format_args!(
        "stopping the job of lease {} (SIGTERM, and SIGKILL in {grace}): {reason}",
        lease.lease
    ));
}

/// To whole seconds, or below a second to whole milliseconds.
fn rounded(time: Duration) -> Duration {
    match time.as_secs() {
        0 => Duration::from_millis(time.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    }
}
