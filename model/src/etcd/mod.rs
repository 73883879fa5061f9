//! etcd's settings: which ones count, where each stands, and which of them etcd would refuse.

mod audit;
mod config;
mod file;

pub use audit::timing_is_allowed;
pub use config::{Config, ELECTION_TIMEOUT_MS, HEARTBEAT_MS, Remark, Topic, known_flags, variable_of};
