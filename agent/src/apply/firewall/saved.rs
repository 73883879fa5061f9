//! Our rules in the files that a boot loads.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result};
use joinwright_model::bundle::Kind;

use crate::apply::Work;
use crate::firewall::parse::nft_file;
use crate::firewall::parse::nft_file::our_comment;
use crate::firewall::rules::opening::COMMENT;
use crate::firewall::rules::ours::IptablesLine;
use crate::firewall::rules::site::{Placed, Position, Site};
use crate::firewall::system::nft_includes::with_includes;
use crate::host::entry::Entry;
use crate::host::files;

const OUR_NFT_FILE: &str = "/etc/joinwright/nftables/open.nft";
/// A pattern, because nft would load nothing at all if a file that is named outright had gone.
const INCLUDE: &str = "include \"/etc/joinwright/nftables/*.nft\"";
const COMMIT: &[u8] = b"COMMIT";

/// A line of the owner's file, and its section: an iptables table, or an nftables chain.
struct Line<'a> {
    section: Option<String>,
    text: &'a [u8],
}

/// A rule of ours, and the line of its section that it goes before.
struct Insertion {
    section: String,
    before: Vec<u8>,
    rule: Vec<u8>,
}

fn lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    content.split_inclusive(|byte| *byte == b'\n')
}

fn sections(content: &[u8], is_nft: bool) -> Vec<Line<'_>> {
    if is_nft {
        return nft_file::lines(content)
            .into_iter()
            .map(|line| Line {
                section: line.chain,
                text: line.text,
            })
            .collect();
    }
    let mut table = None;
    let in_table = |text| {
        if let Some(name) = <[u8]>::trim_ascii(text).strip_prefix(b"*") {
            table = Some(String::from_utf8_lossy(name).into_owned());
        }
        Line {
            section: table.clone(),
            text,
        }
    };
    lines(content).map(in_table).collect()
}

impl Insertion {
    fn goes_before(&self, line: &Line<'_>) -> bool {
        line.text.trim_ascii() == self.before && line.section.as_ref() == Some(&self.section)
    }

    /// `None` for a rule that goes into our own nftables file.
    fn of(placed: &Placed) -> Option<Self> {
        let (section, rule) = match &placed.site {
            Site::Nftables {
                family,
                table,
                chain,
                position: Position::Before(_),
                ..
            } => (format!("{family} {table} {chain}"), placed.opening.for_nft()),
            Site::Iptables {
                table, chain, position, ..
            } => {
                let verb = if matches!(position, Position::Before(_) | Position::Last) {
                    "-A"
                } else {
                    "-I"
                };
                (
                    table.clone(),
                    format!("{verb} {chain} {}", placed.opening.for_iptables()),
                )
            }
            _ => return None,
        };
        let before = if let Position::Before(line) = placed.site.position() {
            line.as_bytes()
        } else {
            COMMIT
        };
        Some(Self {
            section,
            before: before.to_vec(),
            rule: rule.into_bytes(),
        })
    }
}

/// The file without the lines that `is_ours` picks, and with the insertions.
fn edited(
    content: &[u8],
    is_nft: bool,
    is_ours: impl Fn(&Line<'_>) -> bool,
    mut insertions: Vec<Insertion>,
) -> Vec<u8> {
    let mut edited = Vec::new();
    let next_lines: BTreeSet<_> = insertions.iter().map(|insertion| insertion.before.clone()).collect();
    for line in sections(content, is_nft).iter().filter(|line| !is_ours(line)) {
        if next_lines.contains(line.text.trim_ascii()) {
            let indent = &line.text[..line.text.len() - line.text.trim_ascii_start().len()];
            for insertion in insertions.extract_if(.., |insertion| insertion.goes_before(line)) {
                edited.extend([indent, &insertion.rule, b"\n"].concat());
            }
        }
        edited.extend(line.text);
    }
    edited
}

/// The rules of ours that stand in one of the owner's nftables files, each by its chain and comment.
fn nft_rules_in(content: &[u8]) -> BTreeSet<(String, String)> {
    sections(content, true).iter().filter_map(nft_key_of_line).collect()
}

fn nft_key_of_line(line: &Line<'_>) -> Option<(String, String)> {
    Some((line.section.clone()?, our_comment(line.text)?.to_owned()))
}

fn nft_key(placed: &Placed) -> Option<(String, String)> {
    let Site::Nftables {
        family, table, chain, ..
    } = &placed.site
    else {
        return None;
    };
    Some((format!("{family} {table} {chain}"), placed.opening.nft_comment()))
}

/// Those of the rules that our own nftables file has to load. The owner's files may have one, from `nft list ruleset`.
fn loaded_by_our_file<'a>(rules: impl Iterator<Item = &'a Placed>) -> Vec<&'a Placed> {
    let rules: Vec<_> = rules.filter(|placed| is_in_our_nft_file(placed)).collect();
    let mains: BTreeSet<_> = rules.iter().filter_map(|placed| placed.site.file()).collect();
    let texts = mains
        .into_iter()
        .flat_map(with_includes)
        .filter_map(|path| files::required(&path).ok());
    let inline: BTreeSet<_> = texts.flat_map(|file| nft_rules_in(file.text.as_bytes())).collect();
    rules
        .into_iter()
        .filter(|placed| nft_key(placed).is_some_and(|key| !inline.contains(&key)))
        .collect()
}

/// The rules of our own nftables file, if the owner has put statements after its include. The include has to go last
/// again, which moves them.
pub fn displaced<'a>(rules: impl Iterator<Item = &'a Placed>) -> BTreeSet<Placed> {
    let rules = loaded_by_our_file(rules);
    let mut mains: BTreeSet<_> = rules.iter().filter_map(|placed| placed.site.file()).collect();
    mains.retain(|path| files::required(path).is_ok_and(|file| !ends_with_include(file.text.as_bytes())));
    rules
        .into_iter()
        .filter(|placed| placed.site.file().is_some_and(|path| mains.contains(path)))
        .cloned()
        .collect()
}

fn ends_with_include(content: &[u8]) -> bool {
    let is_statement = |line: &&[u8]| line.trim_ascii().first().is_some_and(|first| *first != b'#');
    lines(content).filter(is_statement).last().is_some_and(is_include)
}

fn is_nft(placed: &Placed) -> bool {
    matches!(placed.site, Site::Nftables { .. })
}

fn is_in_our_nft_file(placed: &Placed) -> bool {
    is_nft(placed) && placed.site.is_file() && !matches!(placed.site.position(), Position::Before(_))
}

/// Declaring the table and chain again changes nothing, and keeps the ruleset loading if they are ever renamed.
fn our_nft_file(placed: &[&Placed]) -> String {
    let mut text = "# Written by joinwright.\n".to_owned();
    let mut last = None;
    for Placed { site, opening } in placed {
        let Site::Nftables {
            family,
            table,
            chain,
            position,
            ..
        } = site
        else {
            continue;
        };
        if last.replace(site) != Some(site) {
            let _ = writeln!(text, "add table {family} {table}\nadd chain {family} {table} {chain}");
        }
        let verb = if *position == Position::Last { "add" } else { "insert" };
        let _ = writeln!(text, "{verb} rule {family} {table} {chain} {}", opening.for_nft());
    }
    text
}

fn is_include(line: &[u8]) -> bool {
    line.trim_ascii() == INCLUDE.as_bytes()
}

/// The include goes last, after every chain that it adds to.
fn with_include(content: &[u8], is_wanted: bool) -> Vec<u8> {
    let mut edited: Vec<u8> = lines(content)
        .filter(|line| !is_include(line))
        .flatten()
        .copied()
        .collect();
    if is_wanted {
        if !edited.is_empty() && !edited.ends_with(b"\n") {
            edited.push(b'\n');
        }
        edited.extend(format!("{INCLUDE}\n").bytes());
    }
    edited
}

fn is_our_iptables_rule(line: &[u8]) -> bool {
    line.trim_ascii()
        .ends_with(format!("--comment {COMMENT} -j ACCEPT").as_bytes())
}

/// Our rules in a file, each with the owner's next line of the same section.
fn insertions_in(content: &[u8], is_nft: bool, is_ours: impl Fn(&[u8]) -> bool) -> Vec<Insertion> {
    let mut found = Vec::new();
    let mut waiting = Vec::new();
    for Line { section, text } in sections(content, is_nft) {
        let Some(section) = section else { continue };
        if is_ours(text) {
            waiting.push((section, text.trim_ascii().to_vec()));
        } else if !text.trim_ascii().is_empty() {
            let due = waiting.drain(..).filter(|(own, _)| *own == section);
            found.extend(due.map(|(section, rule)| Insertion {
                section,
                before: text.trim_ascii().to_vec(),
                rule,
            }));
        }
    }
    found
}

/// A firewall's file as it is `now`, with our own lines as they were `before`. `None` if it is no such file.
pub fn with_our_old_lines(now: &[u8], before: &[u8]) -> Option<Vec<u8>> {
    let is_our_nft_rule = |line: &[u8]| our_comment(line).is_some();
    let mut all = lines(now).chain(lines(before));
    if all.any(|line| is_include(line) || is_our_nft_rule(line)) {
        let with_rules = edited(
            now,
            true,
            |line| is_our_nft_rule(line.text),
            insertions_in(before, true, is_our_nft_rule),
        );
        return Some(with_include(&with_rules, lines(before).any(is_include)));
    }
    let has_our_rules = lines(now).chain(lines(before)).any(is_our_iptables_rule);
    has_our_rules.then(|| {
        edited(
            now,
            false,
            |line| is_our_iptables_rule(line.text),
            insertions_in(before, false, is_our_iptables_rule),
        )
    })
}

fn is_iptables_line_of(line: &Line<'_>, rules: &[&Placed]) -> bool {
    let parse = |placed: &&Placed| IptablesLine::parse(&String::from_utf8_lossy(line.text), placed.opening.family);
    let Some(parsed) = rules.first().and_then(parse) else {
        return false;
    };
    rules.iter().any(|placed| match &placed.site {
        Site::Iptables { table, chain, .. } => {
            line.section.as_ref() == Some(table) && parsed.is(chain, &placed.opening)
        }
        _ => false,
    })
}

/// Edits the lines of `added` and `removed`. The others of `kept` stay where they are, since that is where they were judged.
pub fn plan(
    added: &BTreeSet<Placed>,
    removed: &BTreeSet<Placed>,
    kept: &BTreeSet<Placed>,
    work: &mut Work,
) -> Result<()> {
    let changed: Vec<_> = added.union(removed).filter(|placed| placed.site.is_file()).collect();
    let mut in_our_file = loaded_by_our_file(kept.difference(added));
    in_our_file.extend(added.iter().filter(|placed| is_in_our_nft_file(placed)));
    in_our_file.sort();
    let named: BTreeSet<_> = kept
        .union(removed)
        .filter_map(|it| Some((it.site.file()?, is_nft(it))))
        .collect();
    let mut paths = BTreeSet::new();
    for (path, is_nft) in named {
        let all = if is_nft {
            with_includes(path)
        } else {
            vec![path.to_owned()]
        };
        paths.extend(
            all.iter()
                .map(|path| (files::real_path(path), is_nft))
                .filter(|(path, _)| path != OUR_NFT_FILE),
        );
    }
    let nft_keys: BTreeSet<_> = changed.iter().copied().filter_map(nft_key).collect();
    for (path, is_nft) in &paths {
        let is_here = |placed: &&Placed| placed.site.file().is_some_and(|file| files::real_path(file) == *path);
        let old = Entry::read(path).context("cannot save the firewall's rules")?;
        let Some(content) = old.content() else { continue };
        let insertions = added.iter().filter(is_here).filter_map(Insertion::of).collect();
        let new = if *is_nft {
            let is_changed = |line: &Line<'_>| nft_key_of_line(line).is_some_and(|key| nft_keys.contains(&key));
            let new = edited(content, true, is_changed, insertions);
            let needs_include = in_our_file.iter().any(is_here);
            let has_grown = added.iter().filter(is_here).any(is_in_our_nft_file);
            let stays = needs_include && (ends_with_include(&new) || !has_grown && lines(&new).any(is_include));
            if stays { new } else { with_include(&new, needs_include) }
        } else {
            let changed_here: Vec<_> = changed.iter().copied().filter(is_here).collect();
            edited(
                content,
                false,
                |line| is_iptables_line_of(line, &changed_here),
                insertions,
            )
        };
        work.put(path, Kind::Config, old.edited(new))?;
    }
    if paths.iter().any(|(_, is_nft)| *is_nft) {
        let file = if in_our_file.is_empty() {
            Entry::Absent
        } else {
            Entry::public(our_nft_file(&in_our_file))
        };
        work.put(OUR_NFT_FILE, Kind::Config, file)?;
    }
    Ok(())
}
