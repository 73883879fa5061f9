//! Lets a render finish the work of one that was killed.

/// Keeps a render's report on disk until it has been printed.
mod journal;
/// Finds and deletes the temporary files of a killed render.
mod leftovers;

pub use journal::{Journal, PendingReport};
pub use leftovers::Leftovers;
