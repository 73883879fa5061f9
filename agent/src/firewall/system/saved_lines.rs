//! Inserts and removes joinwright's lines in the text of an nftables or iptables file. The administrator's lines are
//! kept as they are, byte for byte.

use std::collections::BTreeSet;

use crate::firewall::parse::nft_file::{self, joinwright_comment};
use crate::firewall::rules::placement::{PlacedRule, RuleLocation, RulePosition};
use crate::firewall::rules::traffic_rule::RULE_COMMENT;

/// The line by which the administrator's nftables file includes joinwright's own file. It uses a wildcard, because nft
/// loads no rules at all if a file that is included by its exact name is missing.
const INCLUDE_LINE: &str = "include \"/etc/joinwright/nftables/*.nft\"";
/// The line that ends a table in an iptables file.
const COMMIT_LINE: &[u8] = b"COMMIT";

/// The syntax of a file of saved rules.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FileSyntax {
    Iptables,
    Nftables,
}

/// One line of a file of saved rules.
pub(super) struct SavedLine<'a> {
    /// What the line is part of: an iptables table such as `filter`, or an nftables chain such as `inet filter input`.
    pub section: Option<String>,
    /// The text, with its line ending.
    pub text: &'a [u8],
}

fn split_lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    content.split_inclusive(|byte| *byte == b'\n')
}

fn parse_lines(content: &[u8], syntax: FileSyntax) -> Vec<SavedLine<'_>> {
    let mut lines = Vec::new();
    match syntax {
        FileSyntax::Nftables => {
            for line in nft_file::parse_lines(content) {
                lines.push(SavedLine {
                    section: line.chain,
                    text: line.text,
                });
            }
        }
        FileSyntax::Iptables => {
            let mut current_table = None;
            for text in split_lines(content) {
                if let Some(name) = text.trim_ascii().strip_prefix(b"*") {
                    current_table = Some(String::from_utf8_lossy(name).into_owned());
                }
                lines.push(SavedLine {
                    section: current_table.clone(),
                    text,
                });
            }
        }
    }
    lines
}

/// A rule of joinwright's to insert into a file.
pub(super) struct LineInsertion {
    section: String,
    /// The line of that section before which the rule goes, without the white space around it.
    next_line: Vec<u8>,
    rule_text: Vec<u8>,
}

impl LineInsertion {
    /// The insertion that saves `placed`. `None` if it does not go into a file of the administrator's.
    pub fn for_rule(placed: &PlacedRule) -> Option<Self> {
        match &placed.location {
            RuleLocation::Nftables {
                family,
                table,
                chain,
                position: RulePosition::Before(next_line),
                ..
            } => Some(Self {
                section: format!("{family} {table} {chain}"),
                next_line: next_line.as_bytes().to_vec(),
                rule_text: placed.rule.to_nft().into_bytes(),
            }),
            RuleLocation::Iptables {
                table, chain, position, ..
            } => {
                // Just before `COMMIT`, `-A` makes the rule the last of its chain, and `-I` makes it the first.
                let (option, next_line) = match position {
                    RulePosition::Before(next_line) => ("-A", next_line.as_bytes()),
                    RulePosition::Last => ("-A", COMMIT_LINE),
                    RulePosition::FirstWithoutBanCheck | RulePosition::First => ("-I", COMMIT_LINE),
                };
                Some(Self {
                    section: table.clone(),
                    next_line: next_line.to_vec(),
                    rule_text: format!("{option} {chain} {}", placed.rule.to_iptables()).into_bytes(),
                })
            }
            _ => None,
        }
    }

    fn goes_before(&self, line: &SavedLine<'_>) -> bool {
        line.text.trim_ascii() == self.next_line && line.section.as_ref() == Some(&self.section)
    }
}

/// Returns `content` without the lines for which `should_remove` is true, and with the `insertions`. An insertion is
/// indented like its `next_line`, and is left out if the file has no such line.
pub(super) fn edit_lines(
    content: &[u8],
    syntax: FileSyntax,
    should_remove: impl Fn(&SavedLine<'_>) -> bool,
    mut insertions: Vec<LineInsertion>,
) -> Vec<u8> {
    // This set saves comparing every line of a large file with every insertion.
    let next_lines: BTreeSet<_> = insertions.iter().map(|insertion| insertion.next_line.clone()).collect();

    let mut edited = Vec::new();
    for line in parse_lines(content, syntax) {
        if should_remove(&line) {
            continue;
        }
        if next_lines.contains(line.text.trim_ascii()) {
            let indent_length = line.text.len() - line.text.trim_ascii_start().len();
            for insertion in insertions.extract_if(.., |insertion| insertion.goes_before(&line)) {
                edited.extend(&line.text[..indent_length]);
                edited.extend(insertion.rule_text);
                edited.push(b'\n');
            }
        }
        edited.extend(line.text);
    }
    edited
}

/// What identifies a rule of joinwright's in an nftables file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NftRuleId {
    /// The family, the table and the chain, such as `inet filter input`.
    chain: String,
    /// The rule's comment, which has a digest of what it matches.
    comment: String,
}

impl NftRuleId {
    /// Returns `None` unless `line` is a rule of joinwright's.
    pub fn from_line(line: &SavedLine<'_>) -> Option<Self> {
        Some(Self {
            chain: line.section.clone()?,
            comment: joinwright_comment(line.text)?.to_owned(),
        })
    }

    /// Returns `None` unless `placed` is an nftables rule.
    pub fn from_rule(placed: &PlacedRule) -> Option<Self> {
        let RuleLocation::Nftables {
            family, table, chain, ..
        } = &placed.location
        else {
            return None;
        };
        Some(Self {
            chain: format!("{family} {table} {chain}"),
            comment: placed.rule.nft_comment(),
        })
    }
}

/// The rules of joinwright's that are written in the chains of an nftables file.
pub(super) fn find_nft_rules(content: &[u8]) -> Vec<NftRuleId> {
    let lines = parse_lines(content, FileSyntax::Nftables);
    lines.iter().filter_map(NftRuleId::from_line).collect()
}

fn is_include_line(line: &[u8]) -> bool {
    line.trim_ascii() == INCLUDE_LINE.as_bytes()
}

/// Whether an nftables file includes joinwright's own file.
pub(super) fn has_include(content: &[u8]) -> bool {
    split_lines(content).any(is_include_line)
}

/// Whether the last statement of an nftables file is the one that includes joinwright's own file.
pub(super) fn ends_with_include(content: &[u8]) -> bool {
    let last_statement = split_lines(content).filter(|line| !is_blank_or_comment(line)).last();
    last_statement.is_some_and(is_include_line)
}

fn is_blank_or_comment(line: &[u8]) -> bool {
    matches!(line.trim_ascii().first(), None | Some(b'#'))
}

/// Returns an nftables file without the line that includes joinwright's own file.
pub(super) fn remove_include(content: &[u8]) -> Vec<u8> {
    let other_lines = split_lines(content).filter(|line| !is_include_line(line));
    other_lines.flatten().copied().collect()
}

/// Returns an nftables file that includes joinwright's own file at its end, after every chain that it adds rules to.
pub(super) fn put_include_last(content: &[u8]) -> Vec<u8> {
    let mut edited = remove_include(content);
    if !edited.is_empty() && !edited.ends_with(b"\n") {
        edited.push(b'\n');
    }
    edited.extend(INCLUDE_LINE.as_bytes());
    edited.push(b'\n');
    edited
}

/// Returns the `current` content of a firewall's file, with joinwright's lines as they were in its `old` content. A
/// rollback uses this to keep the administrator's later edits. `None` if neither content has a line of joinwright's.
pub fn restore_joinwright_lines(current: &[u8], old: &[u8]) -> Option<Vec<u8>> {
    let all_lines = || split_lines(current).chain(split_lines(old));

    if all_lines().any(|line| is_include_line(line) || is_joinwright_nft_rule(line)) {
        let restored = restore_rules(current, old, FileSyntax::Nftables, is_joinwright_nft_rule);
        if has_include(old) {
            return Some(put_include_last(&restored));
        }
        return Some(remove_include(&restored));
    }
    if all_lines().any(is_joinwright_iptables_rule) {
        return Some(restore_rules(
            current,
            old,
            FileSyntax::Iptables,
            is_joinwright_iptables_rule,
        ));
    }
    None
}

fn is_joinwright_nft_rule(line: &[u8]) -> bool {
    joinwright_comment(line).is_some()
}

fn is_joinwright_iptables_rule(line: &[u8]) -> bool {
    let ending = format!("--comment {RULE_COMMENT} -j ACCEPT");
    line.trim_ascii().ends_with(ending.as_bytes())
}

/// Replaces joinwright's rules in `current` with those in `old`.
fn restore_rules(current: &[u8], old: &[u8], syntax: FileSyntax, is_joinwright_rule: fn(&[u8]) -> bool) -> Vec<u8> {
    let old_rules = extract_rules(old, syntax, is_joinwright_rule);
    edit_lines(current, syntax, |line| is_joinwright_rule(line.text), old_rules)
}

/// joinwright's rules in a file, each as an insertion before the administrator's next line of the same section.
fn extract_rules(content: &[u8], syntax: FileSyntax, is_joinwright_rule: fn(&[u8]) -> bool) -> Vec<LineInsertion> {
    let mut insertions = Vec::new();
    // The rules whose next line has not come yet, each with its section.
    let mut pending_rules = Vec::new();
    for line in parse_lines(content, syntax) {
        let Some(section) = line.section else { continue };
        let text = line.text.trim_ascii();
        if is_joinwright_rule(line.text) {
            pending_rules.push((section, text));
            continue;
        }
        if text.is_empty() {
            continue;
        }
        for (rule_section, rule_text) in pending_rules.drain(..) {
            if rule_section == section {
                insertions.push(LineInsertion {
                    section: rule_section,
                    next_line: text.to_vec(),
                    rule_text: rule_text.to_vec(),
                });
            }
        }
    }
    insertions
}
