//! Works out the new content of the nftables and iptables files that are loaded at boot, when rules of joinwright's are
//! added or removed. It writes nothing.
//!
//! Those rules are saved as lines in the administrator's files, or in joinwright's own nftables file (the *managed*
//! file), which one of the administrator's files includes.

use std::collections::BTreeSet;

use super::managed_nft_file::{self, MANAGED_NFT_FILE};
use super::nft_includes::file_and_includes;
use super::saved_lines::{self, FileSyntax, LineInsertion, NftRuleId, SavedLine};
use crate::firewall::joinwright_rules::SavedIptablesRule;
use crate::firewall::rules::placement::{PlacedRule, RuleLocation};
use crate::host::files;

/// A file of the administrator's that may have lines of joinwright's.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SavedFile {
    /// The path, with symbolic links resolved.
    pub path: String,
    syntax: FileSyntax,
}

impl SavedFile {
    /// Whether this is the file that the location of `placed` names.
    fn is_location_of(&self, placed: &PlacedRule) -> bool {
        placed
            .location
            .file()
            .is_some_and(|path| files::resolve_symlink(path) == self.path)
    }
}

/// The edits to the files that are loaded at boot, for one set of added and removed rules.
///
/// Only the lines of those rules are touched. Any other rule of joinwright's stays where it is, because that position
/// is known not to bypass the administrator's rules that drop an address.
pub struct SavedFileEdits<'a> {
    added: &'a BTreeSet<PlacedRule>,
    /// The rules in files that are added, moved or removed. Any lines that they have now are deleted.
    changed: Vec<&'a PlacedRule>,
    changed_nft_ids: BTreeSet<NftRuleId>,
    /// The rules that joinwright's own nftables file will have, sorted.
    managed_file_rules: Vec<&'a PlacedRule>,
    files: BTreeSet<SavedFile>,
}

impl<'a> SavedFileEdits<'a> {
    /// Plans the edits. `resulting` has all the rules that joinwright will have afterwards, including the `added` ones.
    pub fn new(
        added: &'a BTreeSet<PlacedRule>,
        removed: &'a BTreeSet<PlacedRule>,
        resulting: &'a BTreeSet<PlacedRule>,
    ) -> Self {
        let changed: Vec<_> = added
            .union(removed)
            .filter(|placed| placed.location.is_in_file())
            .collect();
        let changed_nft_ids = changed.iter().copied().filter_map(NftRuleId::from_rule).collect();

        let mut managed_file_rules = managed_nft_file::select_rules_to_load(resulting.difference(added));
        managed_file_rules.extend(added.iter().filter(|placed| managed_nft_file::can_hold(placed)));
        managed_file_rules.sort();

        Self {
            added,
            changed,
            changed_nft_ids,
            managed_file_rules,
            files: find_saved_files(resulting.union(removed)),
        }
    }

    /// The administrator's files that may have to be edited.
    pub fn files(&self) -> &BTreeSet<SavedFile> {
        &self.files
    }

    /// Whether any of `files` is an nftables file. Only then may joinwright's own nftables file be written or deleted.
    pub fn has_nftables_files(&self) -> bool {
        self.files.iter().any(|file| file.syntax == FileSyntax::Nftables)
    }

    /// The content of joinwright's own nftables file. `None` if that file is not needed.
    pub fn managed_nft_file_content(&self) -> Option<String> {
        if self.managed_file_rules.is_empty() {
            return None;
        }
        Some(managed_nft_file::render(&self.managed_file_rules))
    }

    /// Returns the new content of `file`, given its present `content`.
    pub fn edit(&self, file: &SavedFile, content: &[u8]) -> Vec<u8> {
        let insertions = self.rules_added_to(file).filter_map(LineInsertion::for_rule).collect();
        match file.syntax {
            FileSyntax::Iptables => {
                let mut changed_here = self.changed.clone();
                changed_here.retain(|placed| file.is_location_of(placed));
                let is_changed = |line: &SavedLine<'_>| is_iptables_line_of_any(line, &changed_here);
                saved_lines::edit_lines(content, file.syntax, is_changed, insertions)
            }
            FileSyntax::Nftables => {
                let is_changed = |line: &SavedLine<'_>| self.is_changed_nft_line(line);
                let edited = saved_lines::edit_lines(content, file.syntax, is_changed, insertions);
                self.update_include(file, edited)
            }
        }
    }

    fn rules_added_to(&self, file: &SavedFile) -> impl Iterator<Item = &'a PlacedRule> {
        self.added.iter().filter(|placed| file.is_location_of(placed))
    }

    fn is_changed_nft_line(&self, line: &SavedLine<'_>) -> bool {
        NftRuleId::from_line(line).is_some_and(|id| self.changed_nft_ids.contains(&id))
    }

    /// Adds, moves or removes the line by which `file` includes joinwright's own nftables file.
    fn update_include(&self, file: &SavedFile, content: Vec<u8>) -> Vec<u8> {
        let needs_include = self.managed_file_rules.iter().any(|placed| file.is_location_of(placed));
        if !needs_include {
            return saved_lines::remove_include(&content);
        }
        if saved_lines::ends_with_include(&content) {
            return content;
        }

        // Moving the include line reorders the rules that it loads. So it only moves if it has to load an added rule.
        let loads_added_rule = self.rules_added_to(file).any(managed_nft_file::can_hold);
        if !loads_added_rule && saved_lines::has_include(&content) {
            return content;
        }
        saved_lines::put_include_last(&content)
    }
}

/// The files that `rules` are saved in, and the nftables files that those include, other than joinwright's own.
fn find_saved_files<'a>(rules: impl Iterator<Item = &'a PlacedRule>) -> BTreeSet<SavedFile> {
    let mut named_files = BTreeSet::new();
    for placed in rules {
        let Some(path) = placed.location.file() else { continue };
        let syntax = match placed.location {
            RuleLocation::Nftables { .. } => FileSyntax::Nftables,
            _ => FileSyntax::Iptables,
        };
        named_files.insert((path, syntax));
    }

    let mut saved_files = BTreeSet::new();
    for (named_path, syntax) in named_files {
        let paths = match syntax {
            FileSyntax::Nftables => file_and_includes(named_path),
            FileSyntax::Iptables => vec![named_path.to_owned()],
        };
        for path in paths.iter().map(|path| files::resolve_symlink(path)) {
            if path != MANAGED_NFT_FILE {
                saved_files.insert(SavedFile { path, syntax });
            }
        }
    }
    saved_files
}

/// Whether `line` is one of `rules`. They are all saved in the same iptables file, and so have the same family.
fn is_iptables_line_of_any(line: &SavedLine<'_>, rules: &[&PlacedRule]) -> bool {
    let Some(first_rule) = rules.first() else { return false };
    let text = String::from_utf8_lossy(line.text);
    let Some(saved_rule) = SavedIptablesRule::parse(&text, first_rule.rule.family) else {
        return false;
    };
    rules.iter().any(|placed| match &placed.location {
        RuleLocation::Iptables { table, chain, .. } => {
            line.section.as_ref() == Some(table) && saved_rule.is_same_as(chain, &placed.rule)
        }
        _ => false,
    })
}
