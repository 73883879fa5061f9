//! What the agent stores in /var/lib/joinwright.

pub mod bootstrap;
pub mod history;
pub mod log;
