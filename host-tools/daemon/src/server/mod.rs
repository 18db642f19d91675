//! The server: the only part that calls the others. Each file calls only those below it.
//!
//! ```text
//! event_loop  signals, descriptors and sleep          start   taking a home up
//! turn        one turn: inputs, effects, store, replies
//! requests    from a request to the code that serves it
//! news        what the arbiter tells                  answers what comes of a command to it
//! acquire, configure, board, looks, signs             the work, by subject
//! jobs, listing, offers                               the same for submitted jobs
//! effects     what the leases want done
//! parts       the parts, side by side
//! purpose, audience, logs                             plain data
//! ```

mod acquire;
mod answers;
mod audience;
mod board;
mod configure;
mod effects;
mod energy;
mod event_loop;
mod fencing;
mod idle;
mod jobs;
mod listing;
mod logs;
mod looks;
mod news;
mod offers;
mod parts;
mod purpose;
mod requests;
mod revise;
mod signs;
mod start;
mod take_in;
mod turn;
mod update;
mod usage;

pub use event_loop::{Options, Server};
