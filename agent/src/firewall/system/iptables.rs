//! Finds the iptables programs, and parses the rules that they save. A host may have the programs of two backends:
//! iptables-nft and iptables-legacy.

use anyhow::{Result, bail};
use joinwright_model::net::Family;

use crate::firewall::parse;
use crate::firewall::parse::ipset::Ipsets;
use crate::firewall::rules::ruleset::{Backend, Table, TableOrigin};
use crate::host::exec;

/// The backend that the plain `iptables` command uses. `None` if that command cannot be run.
pub fn default_backend() -> Option<Backend> {
    let version = exec::output("iptables", &["--version"]).ok()?;
    if version.contains("nf_tables") {
        Some(Backend::IptablesNft)
    } else {
        Some(Backend::IptablesLegacy)
    }
}

/// The program for `family` that uses the default backend.
pub(super) fn default_program(family: Family) -> &'static str {
    match family {
        Family::V4 => "iptables",
        Family::V6 => "ip6tables",
    }
}

/// The name of the installed program for `backend` and `family`, such as `ip6tables-nft-save` for the suffix `-save`.
pub(super) fn program_name(backend: Backend, family: Family, suffix: &str) -> Result<String> {
    let default_name = default_program(family);
    let backend_specific_name = backend.name().replace("iptables", default_name) + suffix;
    if exec::find_executable(&backend_specific_name).is_some() {
        return Ok(backend_specific_name);
    }
    if default_backend() == Some(backend) {
        return Ok(format!("{default_name}{suffix}"));
    }
    bail!(
        "the host has {} rules, but {backend_specific_name} is not installed",
        backend.name()
    )
}

/// Parses rules in the format of `iptables-save`, and reads the ipsets that they refer to from the kernel.
///
/// It is not an error if the ipsets cannot be read. Only the effect of the rules that use them is then unknown.
pub(super) fn parse_with_ipsets(
    text: &str,
    backend: Backend,
    origin: &TableOrigin,
    family: Family,
) -> Result<Vec<Table>> {
    let saved_ipsets = if text.contains("--match-set") {
        exec::output("ipset", &["save"]).unwrap_or_default()
    } else {
        String::new()
    };
    let ipsets = Ipsets::parse(&saved_ipsets, text);
    parse::iptables::parse_tables(text, backend, origin, family, &ipsets)
}
