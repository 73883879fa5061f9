//! Parses a duration on the command line.

use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().map(Duration::from_secs);
    let time = seconds
        .or_else(|_| humantime::parse_duration(text))
        .map_err(|_| "write a time such as 90s or 5m")?;
    // A deadline is added to the clock, which must not overflow.
    Ok(time.min(Duration::from_secs(u32::MAX.into())))
}
