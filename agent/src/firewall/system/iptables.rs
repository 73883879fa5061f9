//! The iptables programs, of which a host may have two sets.

use anyhow::{Result, bail};
use joinwright_model::net::Family;

use crate::firewall::rules::ruleset::Backend;
use crate::host::program;

/// The one behind plain `iptables`.
pub fn default_backend() -> Option<Backend> {
    let version = program::ask("iptables", &["--version"]).ok()?;
    Some(if version.contains("nf_tables") {
        Backend::IptablesNft
    } else {
        Backend::IptablesLegacy
    })
}

/// Such as `ip6tables-nft-save`, with `ending` as `-save`.
pub fn program_name(backend: Backend, family: Family, ending: &str) -> Result<String> {
    let plain = if family == Family::V4 { "iptables" } else { "ip6tables" };
    let own = backend.name().replace("iptables", plain) + ending;
    match program::find(&own) {
        Some(_) => Ok(own),
        None if default_backend() == Some(backend) => Ok(format!("{plain}{ending}")),
        None => bail!("the host has {} rules, and {own} is not installed", backend.name()),
    }
}
