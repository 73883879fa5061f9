//! Parses a duration on the command line.

use std::time::Duration;

/// Longer durations are cut to this, so that adding one to the current time cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(u32::MAX as u64);

/// Parses a number of seconds, or a duration with units such as `90s` or `5m`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => humantime::parse_duration(text).map_err(|_| "write a duration such as 90s or 5m")?,
    };
    Ok(parsed.min(MAX_DURATION))
}
