//! Reads a unit's entries from the journal, one at a time.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use serde_json::Value as Json;

use crate::host::{exec, is_root};

const TIMEOUT: Duration = Duration::from_secs(20);

/// One line that a unit's process has logged, or that systemd has logged about the unit.
pub struct Entry {
    pub time: SystemTime,
    pub message: String,
    /// Tells the unit's runs apart. Empty if the journal did not learn it in time.
    pub invocation_id: String,
    /// Whether systemd itself logged it.
    pub is_from_systemd: bool,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let fields: Json = serde_json::from_str(line).ok()?;
        let microseconds = fields["__REALTIME_TIMESTAMP"].as_str()?.parse().ok()?;
        let message = match &fields["MESSAGE"] {
            Json::String(text) => text.clone(),
            // A message that is not printable UTF-8 comes as a list of bytes.
            bytes => String::from_utf8_lossy(&serde_json::from_value::<Vec<u8>>(bytes.clone()).ok()?).into_owned(),
        };
        let invocation_id = fields["INVOCATION_ID"]
            .as_str()
            .or(fields["_SYSTEMD_INVOCATION_ID"].as_str());
        Some(Self {
            time: SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(microseconds))?,
            message,
            invocation_id: invocation_id.unwrap_or_default().to_owned(),
            is_from_systemd: fields["UNIT"].is_string(),
        })
    }
}

/// Calls `on_entry` for this boot's entries of `unit`, oldest first. `range_flag` is journalctl's `--since` or
/// `--lines`.
pub fn read(unit: &str, range_flag: &str, on_entry: impl FnMut(Entry)) -> Result<()> {
    read_matching(unit, &[&format!("--unit={unit}"), range_flag, "--boot"], on_entry)
}

/// Calls `on_entry` for the entries that journalctl's `filter_flags` select. `unit` names them in an error.
pub fn read_matching(unit: &str, filter_flags: &[&str], mut on_entry: impl FnMut(Entry)) -> Result<()> {
    // For a user other than root, journalctl succeeds and prints an empty log.
    ensure!(is_root(), "cannot read the journal of {unit}: Permission denied");
    let format_flags = [
        "--quiet",
        "--all",
        "--output=json",
        "--output-fields=MESSAGE,UNIT,INVOCATION_ID,_SYSTEMD_INVOCATION_ID",
    ];
    let arguments = [filter_flags, &format_flags].concat();
    let mut journalctl_error = String::new();
    let succeeded = exec::output_streaming("journalctl", &arguments, TIMEOUT, |line| match Entry::parse(line) {
        Some(entry) => on_entry(entry),
        None if line.starts_with('{') => {}
        None => line.clone_into(&mut journalctl_error),
    })?;
    match succeeded {
        Some(true) => Ok(()),
        Some(false) => bail!("cannot read the journal of {unit}: {journalctl_error:.300}"),
        None => bail!("the journal of {unit} was not read in {} s", TIMEOUT.as_secs()),
    }
}
