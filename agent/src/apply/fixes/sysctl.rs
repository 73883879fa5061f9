//! Turning the sysctls on, live and for the next boot.

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::bundle::Kind;
use joinwright_model::kernel::{bridge_sysctl, needs_bridge_netfilter};
use joinwright_model::net::Family;
use joinwright_model::paths::SYSCTL;
use joinwright_model::text_file::TextFile;

use super::super::{Change, Work};
use super::commented_out;
use crate::facts::sysctl::{Sysctls, live};
use crate::facts::{Fact, Facts};
use crate::host::entry::Entry;
use crate::host::files;
use crate::host::sysctl::{Line, Sources, forwarding_keys, path_of};

/// Sorts last, so that no other file sets the value back.
const KEEP_ROUTERS: &str = "/etc/sysctl.d/zz-joinwright-ra.conf";

pub fn plan(facts: &Facts, work: &mut Work) -> Fact<()> {
    let (
        expected,
        Sysctls {
            interface,
            live,
            sources,
            ..
        },
    ) = (&facts.expected, facts.sysctls()?);
    let (families, interface) = (expected.families(), interface.as_deref());
    let mut keys: Vec<_> = families
        .iter()
        .flat_map(|family| forwarding_keys(*family, interface))
        .collect();
    if expected.cni.is_some_and(needs_bridge_netfilter) {
        keys.extend(families.iter().map(|family| path_of(bridge_sysctl(*family))));
    }
    let mut sources = sources.clone();
    sources.put(TextFile::new(
        SYSCTL,
        String::from_utf8_lossy(&expected.read(SYSCTL)?.unwrap_or_default()),
    ));
    take_out(&overriding(sources, &keys, interface, &mut work.notes), work)?;
    if families.contains(&Family::V6) {
        keep_router_advertisements(facts, work)?;
    }
    let off = keys.into_iter().filter(|key| live.get(key) == Some(&false));
    work.changes.extend(off.map(|key| Change::Sysctl {
        key,
        value: "1".to_owned(),
    }));
    Ok(())
}

/// The lines that must go for every key to end up on, under both loaders. Taking one out may uncover the next.
fn overriding(mut sources: Sources, keys: &[String], interface: Option<&str>, notes: &mut Vec<String>) -> Vec<Line> {
    let (mut found, mut left_alone) = (Vec::new(), BTreeSet::new());
    loop {
        let outcomes = [sources.at_boot(interface), sources.after_reload(interface)];
        let culprits = outcomes
            .iter()
            .flat_map(|values| keys.iter().map(|key| values.get(key)))
            .filter(|value| !value.on);
        let mut culprits = culprits
            .filter_map(|value| value.by)
            .filter(|line| !left_alone.contains(&line.place));
        let Some(line) = culprits.next().or_else(|| sources.displacing(keys, interface)) else {
            return found;
        };
        if line.place.line > 0 && line.sets_one_thing() && !sources.networkd.contains(&line) {
            sources.without.insert(line.place.clone());
            found.push(line);
        } else if left_alone.insert(line.place.clone()) {
            notes.push(format!(
                "{line}, which is not safe to change from here. Change it by hand."
            ));
        } else {
            return found;
        }
    }
}

fn take_out(lines: &[Line], work: &mut Work) -> Fact<()> {
    let mut by_file = BTreeMap::<_, (&Line, Vec<usize>)>::new();
    for line in lines {
        by_file
            .entry(&line.place.path)
            .or_insert((line, Vec::new()))
            .1
            .push(line.place.line);
    }
    for (path, (line, numbers)) in by_file {
        let original = Entry::read(path)?;
        let edited = original.edited(commented_out(original.content().unwrap_or_default(), &numbers));
        // A package's file is not ours to edit. One of the same name in /etc takes its place.
        let name = line.via.as_ref().unwrap_or(path).rsplit('/').next().unwrap_or_default();
        let target = if path.starts_with("/etc/") {
            path.clone()
        } else {
            format!("/etc/sysctl.d/{name}")
        };
        work.put(&target, Kind::Config, edited)?;
    }
    Ok(())
}

/// A forwarding host ignores router advertisements, and so loses its default route, unless accept_ra is 2.
fn keep_router_advertisements(facts: &Facts, work: &mut Work) -> Fact<()> {
    let routes = facts.links()?.routes.iter().filter(|route| route.advertised);
    let interfaces: BTreeSet<_> = routes.map(|route| &route.interface).collect();
    let mut text = files::text(KEEP_ROUTERS)?.map_or("# Written by joinwright.\n".to_owned(), |file| file.text);
    let mut any = false;
    for key in interfaces
        .iter()
        .map(|interface| format!("net/ipv6/conf/{interface}/accept_ra"))
    {
        if live(&key)?.as_deref() == Some("1") {
            let line = format!("{key} = 2\n");
            text += if text.contains(&line) { "" } else { &line };
            work.changes.push(Change::Sysctl {
                key,
                value: "2".to_owned(),
            });
            any = true;
        }
    }
    if any {
        work.notes.push(
            "IPv6 routes come from router advertisements, so accept_ra must stay 2. If /etc/network/interfaces sets it, as \
             `inet6 dhcp` does by itself, write `accept_ra 2` there."
                .to_owned(),
        );
        work.put(KEEP_ROUTERS, Kind::Config, Entry::public(text))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::sysctl::Source;

    fn mend(files: &[&str]) -> (Vec<String>, Vec<String>) {
        let source = |(text, name): (&&str, char)| Source {
            file: TextFile::new(name, *text),
            via: None,
        };
        let sources = Sources {
            folders: files.iter().zip('a'..).map(source).collect(),
            ..Sources::default()
        };
        let mut notes = Vec::new();
        let lines = overriding(
            sources,
            &forwarding_keys(Family::V4, Some("eth0")),
            Some("eth0"),
            &mut notes,
        );
        (lines.iter().map(|line| line.place.to_string()).collect(), notes)
    }

    const OURS: &str = "net.ipv4.ip_forward = 1";

    #[test]
    fn every_overriding_line_goes_and_no_other() {
        let later = "net.ipv4.ip_forward=0\nvm.swappiness=0\nnet.ipv4.conf.*.forwarding=0\nnet.ipv4.ip_forward=no";
        let (mut lines, notes) = mend(&["net.ipv4.ip_forward=0", OURS, later]);
        lines.sort();
        assert_eq!((lines, notes), (vec!["c:1".into(), "c:3".into(), "c:4".into()], vec![]));
    }

    #[test]
    fn a_line_that_sets_other_things_too_is_left_alone() {
        let (lines, notes) = mend(&[OURS, "net.ipv4.conf.all.* = 0"]);
        assert!(
            lines.is_empty() && notes[0].starts_with("b:1 sets net.ipv4.conf.all.* = 0, which is not safe"),
            "{notes:?}"
        );
    }
}
