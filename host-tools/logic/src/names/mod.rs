//! The names behind the arbiter's handles, and what a request's words mean in the core's numbers.

mod access;
mod lookup;
mod settings;
mod wish;

pub use lookup::{Lookup, MadeQueues, Names, NewQueue};
pub use wish::{Wish, parse_priority, parse_time};
