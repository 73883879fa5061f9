//! Lets a render finish one that was killed.

mod journal;
mod leftovers;

pub use journal::{Journal, Unreported};
pub use leftovers::Leftovers;
