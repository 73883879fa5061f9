//! The agent's own records, each with a format number.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use joinwright_common::files::read_if_present;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>, known_format: u32) -> Result<Option<T>> {
    let record = read_if_present(path.as_ref())?.map(|json| parse(&json, known_format));
    record
        .transpose()
        .with_context(|| format!("cannot use {}", path.as_ref().display()))
}

pub fn parse<T: DeserializeOwned>(json: &[u8], known_format: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let damaged = |error: serde_json::Error| {
        anyhow!(
            "it is damaged at line {}. Move it aside to go on without it",
            error.line()
        )
    };
    match serde_json::from_slice(json).map_err(damaged)? {
        Header { format } if format == known_format => serde_json::from_slice(json).map_err(damaged),
        Header { format } => bail!("it has format {format}, which needs a later joinwright-agent"),
    }
}
