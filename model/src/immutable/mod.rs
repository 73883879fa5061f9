//! The settings that cannot be changed once a node has joined.
//!
//! One table lists them. `joinwright render`, `joinwright-agent apply` and the agents' comparison of their settings all
//! use it. A key of the cluster file that is not in the table may change at any time.

/// Compares old and new values, and finds the changes that are refused.
mod conflict;
/// The settings' keys and default values.
mod keys;
/// The table: for each setting, which changes are refused, why, and what to do instead.
mod table;

pub use conflict::{Conflict, find_conflicts};
pub use keys::*;
pub(crate) use table::is_cluster_wide;
pub use table::{IMMUTABLE_SETTINGS, ImmutableSetting, Scope, find_setting};
