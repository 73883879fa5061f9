//! A host's systemd services, put together from the files that were collected.

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::report::Status::{Fail, Unknown};
use joinwright_model::systemd::{self, Setting, UNKNOWN};
use joinwright_model::text_file::{Located, TextFile};

use super::lookup::Lookup;
use crate::import::Source;
use crate::import::findings::{Findings, INITIAL_CLUSTER, SYNTAX, UNREAD};

pub struct Service<'a> {
    pub source: &'a Source,
    pub settings: Vec<Setting>,
    pub variables: Vec<Setting>,
    /// It may hold `UNKNOWN`, if a file is absent.
    pub command: Vec<Located>,
    /// The files that it reads and that were not collected: environment files, or the unit of a lone drop-in.
    pub absent: Vec<String>,
    /// `None` if it is not known.
    pub working_directory: Option<String>,
}

pub fn is_variable(line: &str) -> bool {
    line.split_once('=').is_some_and(|(key, _)| {
        !key.is_empty()
            && key
                .bytes()
                .all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == b'_')
    })
}

/// An open quote swallows the lines after it. It is reported and closed, so that those are audited too.
pub fn with_quotes_closed(file: &TextFile, findings: &mut Findings) -> TextFile {
    // A short key is rather a member's name, in a list that goes on.
    let is_assignment = |line: &str| is_variable(line) && line.find('=') > Some(3);
    let mut lines: Vec<_> = file.text.lines().map(str::to_owned).collect();
    for at in 0..lines.len() {
        let Some((key, value)) = lines[at].split_once('=').filter(|_| is_assignment(&lines[at])) else {
            continue;
        };
        let Some(quote) = value.chars().next().filter(|it| "\"'".contains(*it)) else {
            continue;
        };
        if value[1..].contains(quote) {
            continue;
        }
        let mut later = lines[at + 1..]
            .iter()
            .find(|line| is_assignment(line) || line.contains(quote));
        if later.take().is_none_or(|line| is_assignment(line)) {
            let topic = if key == "ETCD_INITIAL_CLUSTER" {
                INITIAL_CLUSTER
            } else {
                SYNTAX
            };
            findings.add(
                topic,
                Fail,
                file.place(at + 1),
                format!("{key} is cut short, so its open quote swallows the next line"),
            );
            lines[at].push(quote);
        }
    }
    TextFile::new(&file.path, lines.join("\n"))
}

/// /etc wins over /run, and that over the packages' folders.
fn rank(source: &Source) -> usize {
    ["/run/", "/etc/"]
        .iter()
        .position(|top| source.on_host.as_ref().is_some_and(|it| it.starts_with(top)))
        .map_or(0, |at| at + 1)
}

/// `units` are of one folder. Each file that a service reads is added to `used`.
pub fn services<'a>(
    units: &[&'a Source],
    lookup: &Lookup<'_>,
    host_name: &str,
    used: &mut BTreeSet<String>,
    findings: &mut Findings,
) -> Vec<Service<'a>> {
    // A unit's name, then the drop-in's; the unit itself has none, and so comes first.
    let mut by_name: BTreeMap<&str, BTreeMap<&str, &Source>> = BTreeMap::new();
    for &source in units {
        let mut parts = source.file.path.rsplit('/');
        let (name, folder) = (
            parts.next().unwrap_or_default(),
            parts.next().and_then(|it| it.strip_suffix(".d")),
        );
        let (unit, part) = folder
            .filter(|it| it.ends_with(".service"))
            .map_or((name, ""), |unit| (unit, name));
        let counts = by_name.entry(unit).or_default().entry(part).or_insert(source);
        if rank(source) > rank(counts) {
            *counts = source;
        }
    }
    let service = |(name, parts): (&str, BTreeMap<&str, &'a Source>)| {
        let source = *parts.values().next()?;
        let expand = |it: Setting| Setting {
            value: systemd::with_specifiers(&it.value, name, host_name),
            ..it
        };
        let settings: Vec<_> = parts
            .values()
            .flat_map(|it| systemd::settings(&it.file))
            .map(expand)
            .collect();
        let start = systemd::last(&settings, "Service", "ExecStart").map_or("", |it| &it.value);
        if ![name, start]
            .iter()
            .any(|it| it.contains("etcd") || it.contains("kube-apiserver"))
        {
            return None;
        }
        let mut unread = Vec::new();
        let Ok(variables) = systemd::variables(&settings, |line| {
            let files = lookup.find(source, line.value.trim_start_matches('-'));
            if files.is_empty() {
                unread.push(line.clone());
            }
            used.extend(files.iter().map(|it| it.file.path.clone()));
            Ok::<_, std::convert::Infallible>(files.iter().map(|it| with_quotes_closed(&it.file, findings)).collect())
        });
        let read_command = if unread.is_empty() {
            systemd::command
        } else {
            systemd::partial_command
        };
        let command = read_command(&settings, &variables);
        // An optional file may be absent on the host too. It is asked for only if the command says too little.
        let needs_more = command.len() < 2 && source.is_named || command.iter().any(|it| it.text.contains(UNKNOWN));
        let mut absent = Vec::new();
        for line in unread {
            let path = line.value.trim_start_matches('-');
            if needs_more || !line.value.starts_with('-') {
                findings.add(UNREAD, Unknown, &line.place, lookup.why_absent(source, path));
            }
            absent.push(path.to_owned());
        }
        let has_unit = parts.contains_key("");
        if !has_unit && command.is_empty() {
            absent.push(name.to_owned());
        }
        let working_directory = match systemd::last(&settings, "Service", "WorkingDirectory") {
            Some(it) if !it.value.is_empty() => Some(it.value.trim_start_matches('-')),
            _ => has_unit.then_some("/"),
        };
        // `~` is the user's home.
        let working_directory = working_directory.filter(|it| it.starts_with('/')).map(str::to_owned);
        Some(Service {
            source,
            settings,
            variables,
            command,
            absent,
            working_directory,
        })
    };
    by_name.into_iter().filter_map(service).collect()
}
