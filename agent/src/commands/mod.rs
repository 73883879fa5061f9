//! One module for each command.

pub mod apply;
pub mod bootstrap;
pub mod check;
mod confirm;
pub mod diagnose;
pub mod etcd;
pub mod explain;
pub mod leave;
mod log;
pub mod rollback;
pub mod run;

use std::time::Duration;

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().map(Duration::from_secs);
    let time = seconds
        .or_else(|_| humantime::parse_duration(text))
        .map_err(|_| "write a time such as 90s or 5m")?;
    // A deadline is added to the clock, which must not overflow.
    Ok(time.min(Duration::from_secs(u32::MAX.into())))
}
