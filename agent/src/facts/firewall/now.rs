//! The rules that the kernel holds.

use anyhow::{Context, Result};
use joinwright_model::net::Family;

use crate::facts::{Fact, Facts};
use crate::firewall::parse::ipset::Ipsets;
use crate::firewall::parse::{iptables, nft};
use crate::firewall::rules::kube_proxy;
use crate::firewall::rules::ruleset::{Backend, Base, Chain, Hook, Origin, Ruleset, Table};
use crate::firewall::system::iptables::program_name;
use crate::firewall::system::netfilter;
use crate::firewall::system::netfilter::Listed;
use crate::host::{files, program};

const OF_IPTABLES: &[&str] = &["filter", "mangle", "nat", "raw", "security"];

/// A set that cannot be read makes only its own rules unknown.
pub(super) fn parse_iptables(text: &str, backend: Backend, origin: &Origin, family: Family) -> Result<Vec<Table>> {
    let saved = text
        .contains("--match-set")
        .then(|| program::ask("ipset", &["save"]).ok())
        .flatten();
    iptables::tables(
        text,
        backend,
        origin,
        family,
        &Ipsets::parse(&saved.unwrap_or_default(), text),
    )
}

fn saved(backend: Backend, family: Family) -> Result<(Vec<Table>, String)> {
    let text = program::list(&program_name(backend, family, "-save")?, &[])?;
    Ok((parse_iptables(&text, backend, &Origin::Kernel, family)?, text))
}

/// Whether a rule or a device that only nft's text names was missing from that text.
fn lacks_text(chain: &Chain) -> bool {
    let lacks_devices = |base: &Base| matches!(base.hook, Hook::Ingress | Hook::Egress) && base.devices.is_empty();
    chain.base.as_ref().is_some_and(lacks_devices) || chain.rules.iter().any(|rule| rule.text.is_empty())
}

fn native(listed: &Listed) -> Result<Vec<Table>> {
    let list = |form| {
        program::list(
            "nft",
            &[form, "--numeric-protocol", "list", "table", listed.family, &listed.name],
        )
    };
    // kube-proxy's is large, and never the one to mend.
    let as_text = || {
        if listed.name == kube_proxy::TABLE {
            Ok(String::new())
        } else {
            list("--handle")
        }
    };
    // nft is slow to list many rules, so both forms are listed at once.
    let both = std::thread::scope(|scope| -> Result<_> {
        let listing = std::thread::Builder::new().spawn_scoped(scope, as_text)?;
        Ok((
            list("--json")?,
            listing
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
        ))
    });
    let unread = || format!("cannot read the table {} {}", listed.family, listed.name);
    let (json, listing) = both.with_context(unread)?;
    let mut tables = nft::tables(&json, &listing, &Origin::Kernel)?;
    // The text may be the older of the two, and miss what was added in between.
    if !listing.is_empty() && tables.iter().flat_map(|table| &table.chains).any(lacks_text) {
        tables = nft::tables(&json, &as_text().with_context(unread)?, &Origin::Kernel)?;
    }
    tables.iter_mut().for_each(|table| table.is_owned = listed.is_owned);
    Ok(tables)
}

pub fn read() -> Result<Ruleset> {
    let mut listed = netfilter::tables().context("cannot read the firewall's rules")?;
    listed.retain(|table| !table.is_dormant);
    let (mut tables, mut through_iptables, mut complaints) = (Vec::new(), Vec::new(), Vec::new());
    for (family, word, legacy_list) in [
        (Family::V4, "ip", "ip_tables_names"),
        (Family::V6, "ip6", "ip6_tables_names"),
    ] {
        // Asking the program would load the legacy modules.
        if files::value(&format!("/proc/thread-self/net/{legacy_list}"))?.is_some_and(|names| !names.is_empty()) {
            tables.extend(saved(Backend::IptablesLegacy, family)?.0);
        }
        // nft shows iptables' own matches as opaque. If iptables cannot read a table, that is the next best.
        if listed
            .iter()
            .any(|table| table.family == word && OF_IPTABLES.contains(&table.name.as_str()))
            && let Ok((read, text)) = saved(Backend::IptablesNft, family)
        {
            through_iptables.extend(read);
            complaints.extend(
                text.lines()
                    .filter(|line| line.starts_with("# Table `"))
                    .map(|line| (word, line.to_owned())),
            );
        }
    }
    for listed in &listed {
        let position = through_iptables
            .iter()
            .position(|it: &Table| it.family == listed.family && it.name == listed.name);
        let Some(table) = position
            .filter(|_| !listed.has_sets)
            .map(|at| through_iptables.swap_remove(at))
        else {
            tables.extend(native(listed)?);
            continue;
        };
        if complaints
            .iter()
            .any(|(family, line)| *family == listed.family && line.contains(&format!("`{}'", listed.name)))
        {
            // The table has base chains of both kinds, and iptables has shown only its own.
            for mut rest in native(listed)? {
                let is_shown = |name: &str| table.position(name).is_some_and(|at| table.chains[at].base.is_some());
                rest.chains
                    .iter_mut()
                    .filter(|chain| is_shown(&chain.name))
                    .for_each(|chain| chain.base = None);
                tables.push(rest);
            }
        }
        tables.push(table);
    }
    Ok(Ruleset { tables })
}

pub fn rules(_: &Facts) -> Fact<Ruleset> {
    // kube-proxy or a reload may replace a table between two of our reads.
    Ok(crate::firewall::system::ledger::marked(read().or_else(|_| read())?))
}
