//! Changing our rules in a running firewall. Every command may be run twice.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use joinwright_model::net::Family;

use super::iptables::program_name;
use super::netfilter;
use crate::firewall::parse::{nft, ufw};
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::opening::{COMMENT, Opening};
use crate::firewall::rules::ours::IptablesLine;
use crate::firewall::rules::ruleset::Origin;
use crate::firewall::rules::site::{Position, Site};
use crate::host::{files, program, systemd};

fn firewalld(zone: &str, permanent: bool, position: &Position, openings: &[Opening], closes: bool) -> Result<()> {
    let is_running = systemd::units(&["firewalld.service"])?
        .iter()
        .any(systemd::Unit::is_active);
    let (program, mode) = match (is_running, permanent) {
        (true, true) => ("firewall-cmd", Some("--permanent")),
        (true, false) => ("firewall-cmd", None),
        (false, true) => ("firewall-offline-cmd", None),
        (false, false) => return Ok(()),
    };
    let option = |opening: &Opening| {
        Some(format!(
            "--{}-{}",
            if closes { "remove" } else { "add" },
            opening.for_firewalld(position)?
        ))
    };
    let (sources, rules): (Vec<_>, Vec<_>) = openings.iter().partition(|opening| opening.way == Direction::Forward);
    // It takes one kind of option at a time. A source is never trusted without its exceptions.
    for kind in if closes { [sources, rules] } else { [rules, sources] }
        .iter()
        .filter(|kind| !kind.is_empty())
    {
        let words: Vec<_> = [format!("--zone={zone}")]
            .into_iter()
            .chain(kind.iter().copied().filter_map(option))
            .collect();
        match program::order(
            program,
            &mode
                .into_iter()
                .chain(words.iter().map(String::as_str))
                .collect::<Vec<_>>(),
        ) {
            Err(error)
                if closes
                    && ["NOT_ENABLED", "UNKNOWN_SOURCE", "INVALID_ZONE"]
                        .iter()
                        .any(|code| error.to_string().contains(code)) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

fn ufw(position: &Position, opening: &Opening, closes: bool) -> Result<()> {
    let rules = files::required(&ufw::path("user", opening.family))?.text;
    let route = if opening.way == Direction::Forward { "route" } else { "" };
    let rule = opening.for_ufw().context("ufw cannot say it")?;
    let run = |verb: &str| {
        program::order(
            "ufw",
            &format!("{route} {verb} allow {rule}")
                .split_whitespace()
                .collect::<Vec<_>>(),
        )
    };
    let add = || run(if *position == Position::Last { "" } else { "prepend" });
    if closes {
        return run("delete");
    }
    if !opening.is_in_ufw(&rules) {
        return add();
    }
    // ufw moves a rule only by deleting it first, so a temporary one keeps the port open meanwhile.
    let program = if opening.family == Family::V4 {
        "iptables"
    } else {
        "ip6tables"
    };
    let chain = format!("{}-before-{}", ufw::stem(opening.family), ufw::way(opening.way));
    let rule = opening.for_iptables().replace(COMMENT, &format!("{COMMENT}-temporary"));
    let temporary = |verb| {
        program::order(
            program,
            &[&["--wait", verb, &chain], &rule.split(' ').collect::<Vec<_>>()[..]].concat(),
        )
    };
    // The chain is missing if ufw is not running.
    is_found(temporary("--append"))?;
    run("delete")?;
    add()?;
    while is_found(temporary("--delete"))? {}
    Ok(())
}

/// In one transaction, so that a rule that moves is never missing.
fn nftables([family, table, chain]: [&str; 3], position: &Position, openings: &[Opening], closes: bool) -> Result<()> {
    if !netfilter::tables()?
        .iter()
        .any(|listed| listed.family == family && listed.name == table)
    {
        return Ok(());
    }
    let list = |form| program::list("nft", &[form, "--numeric-protocol", "list", "table", family, table]);
    let tables = nft::tables(&list("--json")?, &list("--handle")?, &Origin::Kernel)?;
    let rules = tables
        .iter()
        .flat_map(|table| &table.chains)
        .filter(|it| it.name == chain)
        .flat_map(|it| &it.rules);
    let comments: BTreeSet<_> = openings.iter().map(Opening::nft_comment).collect();
    let ours = rules
        .clone()
        .filter(|rule| rule.comment.as_ref().is_some_and(|comment| comments.contains(comment)));
    let deletions =
        ours.filter_map(|rule| Some(format!("delete rule {family} {table} {chain} handle {};", rule.handle?)));
    let append = format!("add rule {family} {table} {chain}");
    let place = match position {
        Position::Unchecked | Position::First => format!("insert rule {family} {table} {chain}"),
        Position::Before(text) => match rules
            .clone()
            .find(|it| it.stable_text() == *text)
            .and_then(|it| it.handle)
        {
            Some(handle) => format!("insert rule {family} {table} {chain} position {handle}"),
            // That rule has gone. At the end, ours bypasses no ban.
            None => append,
        },
        Position::Last => append,
    };
    let insertions = openings
        .iter()
        .filter(|_| !closes)
        .map(|opening| format!("{place} {};", opening.for_nft()));
    match deletions.chain(insertions).collect::<Vec<_>>() {
        commands if commands.is_empty() => Ok(()),
        commands => program::order("nft", &commands.iter().map(String::as_str).collect::<Vec<_>>()),
    }
}

/// iptables has no one code for "not there". But a deadline, or its code for a busy lock, is no answer.
fn is_found(asked: Result<()>) -> Result<bool> {
    const BUSY: i32 = 4;
    match asked {
        Err(error)
            if error
                .downcast_ref::<program::Complaint>()
                .is_some_and(|it| it.code != BUSY) =>
        {
            Ok(false)
        }
        other => other.map(|()| true),
    }
}

fn iptables([program, table, chain]: [&str; 3], position: &Position, opening: &Opening, closes: bool) -> Result<()> {
    let rule = opening.for_iptables();
    let run = |command: &[&str]| {
        program::order(
            program,
            &[&["--wait", "-t", table], command, &rule.split(' ').collect::<Vec<_>>()].concat(),
        )
    };
    let listing = program::list(program, &["--wait", "-t", table, "--list-rules", chain])?;
    let lines: Vec<_> = listing.lines().filter(|line| line.starts_with("-A ")).collect();
    let index = match position {
        Position::Unchecked | Position::First => Some(0),
        // If that rule has gone, ours goes to the end, where it bypasses no ban.
        Position::Before(text) => lines.iter().position(|line| line.trim() == text),
        Position::Last => None,
    };
    let add = || match index {
        Some(index) => run(&["--insert", chain, &(index + 1).to_string()]),
        None => run(&["--append", chain]),
    };
    let is_copy = |line: &&&str| IptablesLine::parse(line, opening.family).is_some_and(|it| it.is(chain, opening));
    let earlier_copies = lines[..index.unwrap_or(lines.len())].iter().filter(is_copy).count();
    if closes || earlier_copies == 0 {
        while is_found(run(&["--check", chain]))? {
            run(&["--delete", chain])?;
        }
        return if closes { Ok(()) } else { add() };
    }
    // Adding first keeps the port open. iptables deletes the earliest copy.
    add()?;
    (0..earlier_copies).try_for_each(|_| run(&["--delete", chain]))
}

impl Site {
    pub fn change(&self, openings: &[Opening], closes: bool) -> Result<()> {
        match self {
            // The file's own change has done it.
            _ if self.is_file() => Ok(()),
            Self::Firewalld {
                zone,
                permanent,
                position,
            } => firewalld(zone, *permanent, position, openings, closes),
            Self::Ufw { position } => openings.iter().try_for_each(|opening| ufw(position, opening, closes)),
            Self::Nftables {
                family,
                table,
                chain,
                position,
                ..
            } => nftables([family, table, chain], position, openings, closes),
            Self::Iptables {
                backend,
                family,
                table,
                chain,
                position,
                ..
            } => {
                let program = program_name(*backend, *family, "")?;
                // A rollback may come after the firewall has been turned off.
                let has_chain = is_found(program::order(
                    &program,
                    &["--wait", "-t", table, "--list-rules", chain],
                ))?;
                openings
                    .iter()
                    .filter(|_| has_chain)
                    .try_for_each(|opening| iptables([&program, table, chain], position, opening, closes))
            }
        }
    }
}
