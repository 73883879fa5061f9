//! Which of the collected files a path in a unit or in etcd's settings means.

use std::collections::{BTreeMap, BTreeSet};

use glob::Pattern;

use crate::import::Source;
use crate::import::input::kind::Kind;

pub struct Lookup<'a> {
    by_folder: BTreeMap<&'a str, Vec<&'a Source>>,
    by_name: BTreeMap<&'a str, Vec<&'a Source>>,
    /// Those that mirror a host's root, or have its `hostname`.
    host_folders: BTreeSet<&'a str>,
}

/// A drop-in belongs with its unit.
pub fn folder_of(source: &Source) -> &str {
    let above = source
        .folder
        .strip_suffix(".service.d")
        .map(|it| it.rsplit_once('/').map_or(".", |it| it.0));
    above.unwrap_or(&source.folder)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// How many leading folders the two paths share.
fn nearness(one: &Source, other: &Source) -> usize {
    folder_of(one)
        .split('/')
        .zip(folder_of(other).split('/'))
        .take_while(|(a, b)| a == b)
        .count()
}

/// `None` if two are equally near.
fn nearest<'a>(to: &Source, candidates: impl Iterator<Item = &'a Source> + Clone) -> Option<&'a Source> {
    let rank = |it: &Source| (folder_of(it) == folder_of(to), nearness(it, to));
    let best = candidates.clone().map(rank).max()?;
    let mut winners = candidates.filter(|it| rank(it) == best);
    winners.next().filter(|_| winners.next().is_none())
}

impl<'a> Lookup<'a> {
    pub fn new(sorted: &[(Kind, &'a Source)]) -> Self {
        let mut lookup = Self {
            by_folder: BTreeMap::new(),
            by_name: BTreeMap::new(),
            host_folders: BTreeSet::new(),
        };
        for &(kind, source) in sorted {
            lookup.by_folder.entry(folder_of(source)).or_default().push(source);
            lookup.by_name.entry(source.file.name()).or_default().push(source);
            if source.on_host.is_some() || kind == Kind::HostName {
                lookup.host_folders.insert(folder_of(source));
            }
        }
        lookup
    }

    /// The files that `from` means by `path`: those at that place in its host's mirror, or else the one of that name.
    pub fn find(&self, from: &Source, path: &str) -> Vec<&'a Source> {
        let pattern = Pattern::new(path).ok();
        let fits = |it: &&Source| match (&from.on_host, &it.on_host) {
            (Some(_), Some(on_host)) => pattern.as_ref().is_some_and(|pattern| pattern.matches(on_host)),
            _ => it.file.name() == file_name(path),
        };
        let beside: Vec<_> = self
            .by_folder
            .get(folder_of(from))
            .into_iter()
            .flatten()
            .copied()
            .filter(fits)
            .collect();
        if beside.is_empty() {
            Vec::from_iter(self.in_another_folder(from, path))
        } else {
            beside
        }
    }

    /// Two files are paired only if each is the other's nearest, so that no host gets another's settings.
    fn in_another_folder(&self, from: &Source, path: &str) -> Option<&'a Source> {
        let file = nearest(from, self.candidates(from, path))?;
        let reader = nearest(file, self.named(from.file.name()))?;
        (reader.file.path == from.file.path).then_some(file)
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &'a Source> + Clone {
        self.by_name.get(name).into_iter().flatten().copied()
    }

    /// The files of that name that may be of the same host as `from`.
    fn candidates(&self, from: &Source, path: &str) -> impl Iterator<Item = &'a Source> + Clone {
        let has_host = |source: &Source| self.host_folders.contains(folder_of(source));
        self.named(file_name(path))
            .filter(move |it| match (has_host(from), has_host(it)) {
                (false, false) => true,
                (true, true) => false,
                _ => from.is_named && it.is_named,
            })
    }

    /// Why `find` gave nothing.
    pub fn why_absent(&self, from: &Source, path: &str) -> String {
        match self.candidates(from, path).next() {
            None => format!("{path} is not among the files"),
            Some(file) => format!(
                "{path} is not beside it, and {} may be another host's. Give each host's files a folder of their own",
                file.file.path
            ),
        }
    }
}
