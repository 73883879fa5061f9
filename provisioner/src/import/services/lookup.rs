//! Finds the imported file that a path on a host refers to, as in `EnvironmentFile=` or etcd's `--config-file`.
//!
//! The *referrer* is the imported file that contains the path. Several hosts usually have files of the same name, so
//! the search must not give one host's file to another host's referrer.

use std::collections::{BTreeMap, BTreeSet};

use glob::Pattern;

use crate::import::input::{DetectedFile, FileKind, InputFile};

/// An index of the imported files, which also records those that have been used.
#[derive(Default)]
pub struct FileLookup<'a> {
    by_folder: BTreeMap<&'a str, Vec<&'a InputFile>>,
    by_name: BTreeMap<&'a str, Vec<&'a InputFile>>,
    /// The folders that are known to belong to one host: copies of a host's root, and those with a `hostname` file.
    host_folders: BTreeSet<&'a str>,
    used_paths: BTreeSet<String>,
}

impl<'a> FileLookup<'a> {
    pub fn new(files: &[DetectedFile<'a>]) -> Self {
        let mut lookup = Self::default();
        for &DetectedFile { kind, input } in files {
            let folder = owning_folder(input);
            lookup.by_folder.entry(folder).or_default().push(input);
            lookup.by_name.entry(input.file.file_name()).or_default().push(input);
            if input.path_on_host.is_some() || kind == FileKind::Hostname {
                lookup.host_folders.insert(folder);
            }
        }
        lookup
    }

    /// Returns the files that `referrer` means by `path`: those in its own folder, or else one from elsewhere.
    pub fn find(&self, referrer: &InputFile, path: &str) -> Vec<&'a InputFile> {
        let mut found = self.find_in_same_folder(referrer, path);
        if found.is_empty()
            && let Some(input) = self.find_in_other_folder(referrer, path)
        {
            found.push(input);
        }
        found
    }

    /// Returns a message that says why `find` found nothing.
    pub fn explain_not_found(&self, referrer: &InputFile, path: &str) -> String {
        match self.possible_matches(referrer, path).first() {
            None => format!("{path} is not among the imported files"),
            Some(input) => format!(
                "{path} is not in the same folder as this file, and {} may be another host's. \
                 Put each host's files in a folder of their own",
                input.file.path
            ),
        }
    }

    /// Records that a file has been read as part of a service's configuration.
    pub fn mark_used(&mut self, input: &InputFile) {
        self.used_paths.insert(input.file.path.clone());
    }

    /// Whether `mark_used` has been called for the file.
    pub fn is_used(&self, input: &InputFile) -> bool {
        self.used_paths.contains(&input.file.path)
    }

    /// Returns the paths of the files for which `mark_used` has been called.
    pub fn into_used_paths(self) -> BTreeSet<String> {
        self.used_paths
    }

    /// Returns the matching files in the referrer's folder. In a copy of a host's root, `path` is a glob pattern for
    /// the whole path. Elsewhere only the file name is compared.
    fn find_in_same_folder(&self, referrer: &InputFile, path: &str) -> Vec<&'a InputFile> {
        let Some(folder_files) = self.by_folder.get(owning_folder(referrer)) else {
            return Vec::new();
        };
        let pattern = Pattern::new(path).ok();

        let mut found = Vec::new();
        for &input in folder_files {
            let is_match = if referrer.path_on_host.is_some()
                && let Some(path_on_host) = &input.path_on_host
            {
                pattern.as_ref().is_some_and(|pattern| pattern.matches(path_on_host))
            } else {
                input.file.file_name() == file_name(path)
            };
            if is_match {
                found.push(input);
            }
        }
        found
    }

    /// Returns the file nearest to `referrer` in the folder tree that has the file name in `path`.
    ///
    /// Returns `None` if another file with the referrer's name is at least as near to that file. It then probably
    /// belongs to another host.
    fn find_in_other_folder(&self, referrer: &InputFile, path: &str) -> Option<&'a InputFile> {
        let input = nearest(referrer, &self.possible_matches(referrer, path))?;
        let nearest_referrer = nearest(input, self.files_named(referrer.file.file_name()))?;
        if nearest_referrer.file.path == referrer.file.path {
            Some(input)
        } else {
            None
        }
    }

    /// Returns the files with the name in `path` that may come from the same host as `referrer`.
    fn possible_matches(&self, referrer: &InputFile, path: &str) -> Vec<&'a InputFile> {
        let same_name = self.files_named(file_name(path)).iter().copied();
        same_name.filter(|input| self.may_share_host(referrer, input)).collect()
    }

    /// Whether two files in different folders may come from the same host.
    fn may_share_host(&self, first: &InputFile, second: &InputFile) -> bool {
        let first_has_host = self.host_folders.contains(owning_folder(first));
        let second_has_host = self.host_folders.contains(owning_folder(second));
        if first_has_host && second_has_host {
            false
        } else if first_has_host || second_has_host {
            // A file outside any host's folder is paired with a host's file only if the user named both.
            first.is_named_by_user && second.is_named_by_user
        } else {
            true
        }
    }

    fn files_named(&self, name: &str) -> &[&'a InputFile] {
        self.by_name.get(name).map(Vec::as_slice).unwrap_or_default()
    }
}

/// Returns the folder that a file is grouped under. A drop-in in `NAME.service.d` is grouped with its unit.
pub fn owning_folder(input: &InputFile) -> &str {
    if !input.folder.ends_with(".service.d") {
        return &input.folder;
    }
    match input.folder.rsplit_once('/') {
        Some((parent, _)) => parent,
        None => ".",
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Returns the candidate whose folder is nearest to that of `target`. Returns `None` if two are equally near.
fn nearest<'a>(target: &InputFile, candidates: &[&'a InputFile]) -> Option<&'a InputFile> {
    let best = candidates.iter().map(|input| closeness(input, target)).max()?;
    let best_candidates: Vec<_> = candidates
        .iter()
        .filter(|input| closeness(input, target) == best)
        .collect();
    match best_candidates[..] {
        [only] => Some(only),
        _ => None,
    }
}

/// Returns a score that is higher for files that are nearer to each other.
///
/// Its parts are whether the files are in the same folder, and how many leading components their folders share.
fn closeness(first: &InputFile, second: &InputFile) -> (bool, usize) {
    let first_folder = owning_folder(first);
    let second_folder = owning_folder(second);
    let component_pairs = first_folder.split('/').zip(second_folder.split('/'));
    let shared_components = component_pairs.take_while(|(a, b)| a == b).count();
    (first_folder == second_folder, shared_components)
}
