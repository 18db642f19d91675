//! Replays a trace of jobs through the real core on virtual time, to try a configuration before it
//! is applied.
//!
//! ```
//! use aliquot_config::{Settings, compile};
//! use aliquot_simulate::{Trace, simulate};
//!
//! let trace = Trace::parse("submit,duration,gpu\n0,60,1/2\n0,60,2/3\n")?;
//! let settings = Settings::parse("[[device]]\nid = 'gpu0'\ngpu-mem = '24GiB'")?;
//! let run = simulate(&trace, &compile(&settings, &[], None, &[])?, "one GPU", |_| {})?;
//! assert_eq!((run.finished, run.queues[0].wait_worst_s), (2, Some(60.0)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This crate is internal to Aliquot, and its API may change in any release.
#![forbid(unsafe_code)]

mod engine;
mod html;
mod outcome;
mod requests;
mod summary;
mod tally;
mod trace;
mod words;

pub use engine::{Fault, simulate};
pub use html::html_report;
pub use outcome::{NeverRan, QueueOutcome, Run};
pub use summary::text_report;
pub use trace::{Job, MAX_TRACE_MIB, Name, Rename, Trace, TraceError, guarded};
