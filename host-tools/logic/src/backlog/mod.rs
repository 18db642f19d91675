//! Submitted jobs: which of them the arbiter is offered next, and what follows when one ends.
//!
//! A *job* has one *task*, or many if it is an array. A task takes a new lease for each try.
//!
//! ```text
//!            offered     admitted     granted        its keeper asks to start
//! pending ─► Offered ──► Waiting ───► Launching ───► Running ──► done, failed, timeout, cancelled
//!    ▲                      │             │             │
//!    └──── withdrawn ───────┴─────────────┘             │
//!    └──── --retry, --requeue, --restart ───────────────┘
//! ```
//!
//! Only the last step is stored before it takes effect, and synced. All before it may be done twice:
//! of two keepers that were launched for one task, the second is turned away.
//!
//! ```text
//! array.rs    sets of tasks
//! record.rs   what is stored
//! message.rs  the requests and replies of the socket API
//! window.rs   which of one user's jobs in one queue are with the arbiter
//! table.rs    all jobs, the clock and the store
//! admit.rs, offer.rs, follow.rs, control.rs   what goes in
//! ```

mod admit;
mod array;
mod control;
mod file_name;
mod follow;
mod message;
mod offer;
mod record;
mod table;
mod window;

pub use crate::job_id::JobId;
pub use admit::MOST_SETTING_BYTES;
pub use array::{Array, MOST_TASKS};
pub use control::Wait;
pub use file_name::file_name;
pub use message::{
    Awaits, Brief, Changed, Details, Duty, JobRequest, Listing, Page, Pile, Row, Selection, Submit,
    Trouble, Update, Warrant,
};
pub use record::{
    About, Batch, Bytes, Counts, Head, Need, Owner, Rest, Saved, Setting, State, Task, Terms,
    Warning,
};
pub use table::{Backlog, Effect};
