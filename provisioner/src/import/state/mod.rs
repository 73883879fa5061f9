//! The values read so far.

pub mod candidates;
pub mod hosts;
