//! The accounts: who held how much of which devices, and when.
//!
//! Events are too large to keep for every lease, and give way to a flood. So each lease that ends is
//! also entered in a [`Page`], where it takes a few dozen bytes. A [`Tally`] sums pages over a period.

mod energy;
mod page;
mod tally;

pub use energy::{Draw, apportion};
pub use page::{Page, Stay};
pub use tally::Tally;
