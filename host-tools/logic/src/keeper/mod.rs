//! The keeper's protocol. A keeper is the process of `aliquot run` that holds a job's lease.
//!
//! ```text
//! Waiting ──► Running ──► Leaving ──► exit
//!  ▲    │ lost   │ preempted, with --requeue
//!  │    ▼        ▼
//!  ├──── Asking ─┘
//!  └──── HandingOver
//! ```
//!
//! The lease is bound to the keeper's process. However that exits, the daemon notices, and frees the
//! slice once the job is gone. Giving the lease back only makes that prompt, and carries the exit status.

mod machine;
mod message;

pub use machine::Keeper;
pub use message::{
    Action, Call, Company, Exit, Input, Place, Plan, Report, Stamp, exit_status, is_passing,
};
