//! From other programs' files to a cluster file, with an audit on the way. Only `collect` does I/O.
//!
//! Each reader notes what its files claim. `draft` settles the claims, and writes them out.

pub mod cluster_file;
pub mod collect;
mod etcd;
mod findings;
pub mod input;
mod inventory;
pub mod kubernetes;
pub mod services;
pub mod state;
#[cfg(test)]
mod tests;
pub mod yaml_item;

use joinwright_model::report::Report;
use joinwright_model::report::Status::Warn;
use joinwright_model::text_file::TextFile;

use findings::{Findings, SYNTAX};
use input::kind;
use input::kind::Kind;
use state::candidates::Claims;
use state::hosts::Hosts;

#[derive(Debug, Clone)]
pub struct Source {
    pub file: TextFile,
    /// The folder that stands for its host, or else the one that holds it.
    pub folder: String,
    /// Its path on that host, if the folder mirrors a host's root.
    pub on_host: Option<String>,
    /// The user named it, rather than its folder.
    pub is_named: bool,
    /// It is not text, and so `file` is empty.
    pub is_binary: bool,
}

impl Source {
    /// What keeps it from being read, whatever its kind.
    pub fn why_unused(&self) -> Option<&'static str> {
        if self.is_binary {
            Some("it is not text. If it is an archive, unpack it")
        } else if self.file.text.trim().is_empty() {
            Some("it is empty")
        } else if self.file.text.starts_with("#!") {
            Some("it is a script, and none is run")
        } else {
            None
        }
    }
}

/// All that the files have said so far.
#[derive(Default)]
struct Knowledge {
    cluster: Claims,
    hosts: Hosts,
    findings: Findings,
    members: Vec<etcd::Member>,
    clients: Vec<etcd::Client>,
}

pub struct Imported {
    pub cluster_file: String,
    pub report: Report,
}

/// Text that was copied from a web page has these. No program takes one for a space, so a setting is lost silently.
fn warn_of_no_break_space(source: &Source, findings: &mut Findings) {
    let is_outside_quotes = |line: &str| {
        line.split(['"', '\'', '#'])
            .next()
            .is_some_and(|it| it.contains('\u{a0}'))
    };
    if let Some((place, _)) = source.file.statements().find(|(_, line)| is_outside_quotes(line)) {
        findings.add(
            SYNTAX,
            Warn,
            place,
            "this line has a no-break space. Replace it with a plain one",
        );
    }
}

/// `None` if no file is of a known kind. `unread` names the files that could not be read, with the reason.
pub fn import(sources: &[Source], unread: &[String]) -> Option<Imported> {
    let mut known = Knowledge::default();
    let sorted: Vec<_> = sources.iter().map(|source| (kind::kind(source), source)).collect();
    if sorted
        .iter()
        .all(|(kind, _)| matches!(kind, Kind::Unknown | Kind::Variables | Kind::Environment))
    {
        return None;
    }
    let of = |wanted: Kind| {
        sorted
            .iter()
            .filter(move |(kind, _)| *kind == wanted)
            .map(|(_, source)| *source)
    };
    unread.iter().for_each(|why| known.findings.unread(why));
    for (_, source) in sorted
        .iter()
        .filter(|(kind, source)| source.is_named || !matches!(kind, Kind::Unknown | Kind::Environment))
    {
        warn_of_no_break_space(source, &mut known.findings);
    }
    of(Kind::Hosts).for_each(|source| known.hosts.read_names(source, &mut known.findings));
    of(Kind::HostName).for_each(|source| known.hosts.read_host_name(source));
    yaml_item::read(of(Kind::Kubernetes), &mut known);
    let inventories = of(Kind::IniInventory)
        .map(|it| (it, true))
        .chain(of(Kind::YamlInventory).map(|it| (it, false)));
    inventory::read(inventories, of(Kind::Variables), &mut known);
    let used = services::read(&sorted, &mut known);
    etcd::settle(&mut known);
    for (kind, source) in &sorted {
        if matches!(kind, Kind::Unknown | Kind::Environment) && !used.contains(&source.file.path) {
            known
                .findings
                .passed_over(source, source.why_unused().unwrap_or("not used"));
        }
    }
    Some(cluster_file::write(known))
}

/// One host's files, parted by NULs, each with its path in its first line. Panics if the result breaks its promise.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let source = |part: &str| {
        let (path, text) = part.split_once('\n').unwrap_or((part, ""));
        let file = TextFile::new(format!("host/{path}"), text);
        Source {
            file,
            folder: "host".into(),
            on_host: Some(format!("/{path}")),
            is_named: false,
            is_binary: false,
        }
    };
    let sources: Vec<_> = String::from_utf8_lossy(bytes).split('\0').map(source).collect();
    if let Some(Imported { cluster_file, report }) = import(&sources, &[]) {
        let is_valid = crate::config::Cluster::read(cluster_file.as_bytes()).0.is_some();
        assert!(
            is_valid || report.status == joinwright_model::report::Status::Fail,
            "{cluster_file}"
        );
    }
}
