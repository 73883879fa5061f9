//! The rules that the host's enabled firewall units will load at the next boot.

use anyhow::{Context, Result};
use joinwright_model::net::Family;
use joinwright_model::systemd::{environment_file, last};

use super::now::parse_iptables;
use crate::facts::{Fact, Facts};
use crate::firewall::parse::{firewalld, nft, ufw};
use crate::firewall::rules::ruleset::{Backend, Origin, Ruleset, Table};
use crate::host::network::cni_links::is_cni_link;
use crate::host::systemd::{Unit, flag};
use crate::host::{files, program};

/// Each unit that restores saved iptables rules, and where the distributions keep them.
const SAVED: &[(&str, Family, &[&str])] = &[
    ("netfilter-persistent.service", Family::V4, &["/etc/iptables/rules.v4"]),
    ("netfilter-persistent.service", Family::V6, &["/etc/iptables/rules.v6"]),
    (
        "iptables.service",
        Family::V4,
        &["/etc/sysconfig/iptables", "/etc/iptables/iptables.rules"],
    ),
    (
        "ip6tables.service",
        Family::V6,
        &["/etc/sysconfig/ip6tables", "/etc/iptables/ip6tables.rules"],
    ),
];

/// Takes the file, then the interfaces to make first. It prints the rules as JSON on one line, then as text.
const REHEARSAL: &str = r#"set -e; PATH=$PATH:/usr/sbin:/sbin; file=$1; shift; count=0
for name; do ip link add name "$name" type veth peer name "jw-peer$((count += 1))"; done
nft --file "$file" >/dev/null; nft --json --numeric-protocol list ruleset; nft --handle list ruleset"#;

pub fn variable(path: &str, key: &str) -> Result<String> {
    let variables = environment_file(&files::text(path)?.unwrap_or_default());
    Ok(last(&variables, "", key)
        .map(|variable| variable.value.clone())
        .unwrap_or_default())
}

impl Facts {
    pub fn ufw_starts_at_boot(&self) -> Fact<bool> {
        let is_enabled = self.units()?.is("ufw.service", Unit::is_enabled);
        Ok(is_enabled && variable("/etc/ufw/ufw.conf", "ENABLED")?.eq_ignore_ascii_case("yes"))
    }

    fn iptables_for_boot(&self) -> Fact<Backend> {
        Ok(self
            .iptables_backend()?
            .context("a firewall is enabled that needs iptables, which is not installed")?)
    }
}

/// Only nft can follow the includes and variables of its files. It loads them into a network namespace of its own.
fn nftables(facts: &Facts, unit: &Unit) -> Fact<Vec<Table>> {
    let command = unit.command()?;
    let path = flag(&command, "f").or(flag(&command, "file")).or_else(|| {
        // As in `nft 'flush ruleset; include "/etc/nftables.conf"'`.
        command.iter().find_map(|word| word.split('"').nth(1))
    });
    let path = path.context("nftables.service loads no file that is known")?;
    let rehearse = |interfaces: &[&str]| {
        program::ask(
            "unshare",
            &[&["--net", "sh", "-c", REHEARSAL, "sh", path], interfaces].concat(),
        )
    };
    let own = facts.links()?.interfaces.iter().map(String::as_str);
    let own = own.filter(|name| *name != "lo" && !name.starts_with("veth") && !is_cni_link(name));
    let printed = rehearse(&[]).or_else(|_| rehearse(&own.take(64).collect::<Vec<_>>()));
    let printed = printed.with_context(|| format!("cannot try out {path}"))?;
    let (json, listing) = printed.split_once('\n').unwrap_or_default();
    Ok(nft::tables(json, listing, &Origin::File(path.to_owned()))?)
}

fn ufw_tables(backend: Backend, family: Family) -> Result<Vec<Table>> {
    let default = |key: &str| variable("/etc/default/ufw", key);
    if family == Family::V6 && !default("IPV6")?.eq_ignore_ascii_case("yes") {
        return parse_iptables(ufw::WITHOUT_IPV6, backend, &Origin::UfwFiles, family);
    }
    let [input, output, forward] = ufw::WAYS.map(|way| default(&format!("DEFAULT_{}_POLICY", way.to_uppercase())));
    let [before, after, user] = ["before", "after", "user"].map(|part| files::required(&ufw::path(part, family)));
    let text = ufw::boot_rules(
        family,
        &[input?, output?, forward?],
        &[before?.text, after?.text, user?.text],
    );
    parse_iptables(&text, backend, &Origin::UfwFiles, family).context("cannot read ufw's rules")
}

/// NetworkManager keeps an interface's zone in its own files, and tells firewalld at each start.
fn zones_from_network_manager(facts: &Facts) -> Fact<Vec<(String, String)>> {
    let units = facts.units()?;
    if !units.is("NetworkManager.service", Unit::is_active) || !units.is("firewalld.service", Unit::is_active) {
        return Ok(Vec::new());
    }
    let active = program::ask("firewall-cmd", &["--get-active-zones"])?;
    let bound = active
        .lines()
        .filter_map(|line| line.trim().strip_prefix("interfaces:"))
        .flat_map(str::split_whitespace);
    // The runtime zone may have been set by hand. With no zone of its own, the command fails.
    let stored = |name: &str| program::ask("firewall-cmd", &["--permanent", "--get-zone-of-interface", name]).ok();
    let own = bound
        .filter(|name| !name.starts_with("br-") && !name.starts_with("docker"))
        .take(8);
    Ok(own
        .filter_map(|name| Some((name.to_owned(), stored(name)?.trim().to_owned())))
        .collect())
}

fn firewalld_tables(facts: &Facts) -> Fact<Vec<Table>> {
    let folders = |kind: &str| ["/etc", "/usr/lib"].map(|top| format!("{top}/firewalld/{kind}"));
    let definition = |kind: &str, name: &str| {
        folders(kind)
            .iter()
            .find_map(|folder| files::text(&format!("{folder}/{name}.xml")).ok()?)
            .map(|file| file.text)
    };
    let option = |key| variable("/etc/firewalld/firewalld.conf", key);
    let settings = firewalld::Settings {
        default_zone: Some(option("DefaultZone")?)
            .filter(|zone| !zone.is_empty())
            .unwrap_or("public".to_owned()),
        zones: files::merged(&folders("zones"), ".xml")?,
        policies: files::merged(&folders("policies"), ".xml")?,
        bindings: zones_from_network_manager(facts)?,
        definition: &definition,
    };
    let Some(direct) = files::text("/etc/firewalld/direct.xml")? else {
        return Ok(vec![firewalld::table(&settings, None)?]);
    };
    let (mut tables, is_one_table) = (Vec::new(), option("FirewallBackend")? == "iptables");
    for &family in Family::ALL {
        let rules = format!("*filter\n{}", firewalld::direct_rules(&direct, family)?);
        for table in parse_iptables(&rules, facts.iptables_for_boot()?, &Origin::FirewalldFiles, family)? {
            tables.push(if is_one_table && table.name == "filter" {
                firewalld::table(&settings, Some(table))?
            } else {
                table
            });
        }
    }
    tables.extend((!is_one_table).then(|| firewalld::table(&settings, None)).transpose()?);
    Ok(tables)
}

pub fn rules(facts: &Facts) -> Fact<Ruleset> {
    let (units, mut tables) = (facts.units()?, Vec::new());
    if let Some(unit) = units.get("nftables.service").filter(|unit| unit.is_enabled()) {
        tables.extend(nftables(facts, unit)?);
    }
    for (_, family, paths) in SAVED.iter().filter(|(unit, ..)| units.is(unit, Unit::is_enabled)) {
        if let Some(file) = paths
            .iter()
            .find_map(|path| files::text(path).transpose())
            .transpose()?
        {
            let read = parse_iptables(
                &file.text,
                facts.iptables_for_boot()?,
                &Origin::File(file.path.clone()),
                *family,
            );
            tables.extend(read.with_context(|| format!("cannot read {}", file.path))?);
        }
    }
    if facts.ufw_starts_at_boot()? {
        for &family in Family::ALL {
            tables.extend(ufw_tables(facts.iptables_for_boot()?, family)?);
        }
    }
    if units.is("firewalld.service", Unit::is_enabled) {
        tables.extend(firewalld_tables(facts)?);
    }
    Ok(crate::firewall::system::ledger::marked(Ruleset { tables }))
}
