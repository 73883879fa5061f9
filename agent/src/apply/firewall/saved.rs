//! Our rules in the files that a boot loads.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result};
use joinwright_model::bundle::Kind;

use crate::apply::Work;
use crate::apply::entry::Entry;
use crate::rules::firewall::nft_file::{self, our_comment};
use crate::rules::firewall::opening::COMMENT;
use crate::rules::firewall::site::{Placed, Position, Site};
use crate::system::files;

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
            .map(|line| Line { section: line.chain, text: line.text })
            .collect();
    }
    let mut table = None;
    let in_table = |text| {
        if let Some(name) = <[u8]>::trim_ascii(text).strip_prefix(b"*") {
            table = Some(String::from_utf8_lossy(name).into_owned());
        }
        Line { section: table.clone(), text }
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
            Site::Nftables { family, table, chain, position: Position::Before(_), .. } => {
                (format!("{family} {table} {chain}"), placed.opening.for_nft())
            }
            Site::Iptables { table, chain, position, .. } => {
                let verb = if matches!(position, Position::Before(_) | Position::Last) { "-A" } else { "-I" };
                (table.clone(), format!("{verb} {chain} {}", placed.opening.for_iptables()))
            }
            _ => return None,
        };
        let before = if let Position::Before(line) = placed.site.position() { line.as_bytes() } else { COMMIT };
        Some(Self { section, before: before.to_vec(), rule: rule.into_bytes() })
    }
}

/// The file without the lines that `is_ours` picks, and with the insertions.
fn edited(content: &[u8], is_nft: bool, is_ours: impl Fn(&[u8]) -> bool, mut insertions: Vec<Insertion>) -> Vec<u8> {
    let mut edited = Vec::new();
    let next_lines: BTreeSet<_> = insertions.iter().map(|insertion| insertion.before.clone()).collect();
    for line in sections(content, is_nft).iter().filter(|line| !is_ours(line.text)) {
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

/// Whether the owner has changed or removed the line that a saved rule of ours goes before.
pub fn has_lost_its_place(placed: &Placed) -> bool {
    let (Some(path), Position::Before(_)) = (placed.site.file(), placed.site.position()) else { return false };
    let (Ok(file), Some(insertion)) = (files::required(path), Insertion::of(placed)) else { return false };
    !sections(file.text.as_bytes(), is_nft(placed)).iter().any(|line| insertion.goes_before(line))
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
        let Site::Nftables { family, table, chain, position, .. } = site else { continue };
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
    let mut edited: Vec<u8> = lines(content).filter(|line| !is_include(line)).flatten().copied().collect();
    if is_wanted {
        if !edited.is_empty() && !edited.ends_with(b"\n") {
            edited.push(b'\n');
        }
        edited.extend(format!("{INCLUDE}\n").bytes());
    }
    edited
}

fn is_our_iptables_rule(line: &[u8]) -> bool {
    line.trim_ascii().ends_with(format!("--comment {COMMENT} -j ACCEPT").as_bytes())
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
            found.extend(due.map(|(section, rule)| Insertion { section, before: text.trim_ascii().to_vec(), rule }));
        }
    }
    found
}

/// A firewall's file as it is `now`, with our own lines as they were `before`. `None` if it is no such file.
pub fn with_our_old_lines(now: &[u8], before: &[u8]) -> Option<Vec<u8>> {
    let is_our_nft_rule = |line: &[u8]| our_comment(line).is_some();
    let mut all = lines(now).chain(lines(before));
    if all.any(|line| is_include(line) || is_our_nft_rule(line)) {
        let with_rules = edited(now, true, is_our_nft_rule, insertions_in(before, true, is_our_nft_rule));
        return Some(with_include(&with_rules, lines(before).any(is_include)));
    }
    let has_our_rules = lines(now).chain(lines(before)).any(is_our_iptables_rule);
    has_our_rules.then(|| edited(now, false, is_our_iptables_rule, insertions_in(before, false, is_our_iptables_rule)))
}

/// Brings every file that held rules `before`, or is to hold some `after`, in line.
pub fn plan(before: &BTreeSet<Placed>, after: &BTreeSet<Placed>, work: &mut Work) -> Result<()> {
    let paths: BTreeSet<_> =
        before.union(after).filter_map(|placed| Some((placed.site.file()?, is_nft(placed)))).collect();
    for &(path, is_nft) in &paths {
        let is_here = |placed: &&Placed| placed.site.file() == Some(path);
        let real_path = files::real_path(path);
        let old = Entry::read(&real_path).context("cannot save the firewall's rules")?;
        let Some(content) = old.content() else { continue };
        let insertions = after.iter().filter(is_here).filter_map(Insertion::of).collect();
        let new = if is_nft {
            let comments: BTreeSet<_> =
                before.union(after).filter(is_here).map(|it| it.opening.nft_comment()).collect();
            let is_ours = |line: &[u8]| our_comment(line).is_some_and(|comment| comments.contains(comment));
            let needs_include = after.iter().filter(is_here).any(is_in_our_nft_file);
            with_include(&edited(content, true, is_ours, insertions), needs_include)
        } else {
            edited(content, false, is_our_iptables_rule, insertions)
        };
        work.put(&real_path, Kind::Config, old.edited(new))?;
    }
    if paths.iter().any(|(_, is_nft)| *is_nft) {
        let placed: Vec<_> = after.iter().filter(|placed| is_in_our_nft_file(placed)).collect();
        let file = if placed.is_empty() { Entry::Absent } else { Entry::public(our_nft_file(&placed)) };
        work.put(OUR_NFT_FILE, Kind::Config, file)?;
    }
    Ok(())
}
