//! Reads the JSON files in which the agent keeps its state. Each has a `format` number, which is checked first.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use joinwright_common::files::read_if_present;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The one field that all these files have.
#[derive(Deserialize)]
struct FormatHeader {
    format: u32,
}

/// Reads and parses a file, or returns `None` if it does not exist.
pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>, supported_format: u32) -> Result<Option<T>> {
    let path = path.as_ref();
    let Some(json) = read_if_present(path)? else {
        return Ok(None);
    };
    let state = parse(&json, supported_format).with_context(|| format!("cannot use {}", path.display()))?;
    Ok(Some(state))
}

/// Parses a file's content. Fails if its `format` is not `supported_format`.
pub fn parse<T: DeserializeOwned>(json: &[u8], supported_format: u32) -> Result<T> {
    let FormatHeader { format } = serde_json::from_slice(json).map_err(damaged_file_error)?;
    if format != supported_format {
        bail!("it has format {format}, which needs a later joinwright-agent");
    }
    serde_json::from_slice(json).map_err(damaged_file_error)
}

fn damaged_file_error(error: serde_json::Error) -> anyhow::Error {
    anyhow!(
        "it is damaged at line {}. Move it aside to go on without it",
        error.line()
    )
}
