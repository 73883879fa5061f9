//! Reading a log for the messages that we know.
//!
//! A signature is a few words anywhere in a line, so no prefix, date or encoding around them matters.

pub mod pod_logs;
mod signatures;
pub mod stream;

use std::io::{self, BufRead};

use anyhow::Result;
use joinwright_common::diff::{showable, sounds_secret};
use memchr::memmem::Finder;
use serde::Serialize;

use signatures::Signature;

/// A longer line is read in pieces, which overlap so that no phrase is split.
const PIECE: usize = 64 << 10;
const OVERLAP: usize = 4 << 10;
const EXAMPLE_CHARACTERS: usize = 400;
/// As etcd, containerd, Kubernetes, Go and systemd mark an error; klog's mark has a date in it.
#[rustfmt::skip]
const ERROR_MARKS: [&str; 15] = [
    r#""level":"error""#, r#""level":"fatal""#, r#""level":"panic""#, " E | ", " C | ", "level=error", "level=fatal", "[ERROR ",
    "error execution phase", r#""err":""#, "panic: ", "fatal error: ", "flag provided but not defined", "unknown flag: ",
    "Main process exited",
];

/// The lines that have one signature.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    #[serde(flatten)]
    pub signature: Signature,
    #[serde(flatten)]
    pub seen: Seen,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Seen {
    pub count: u64,
    pub first_line: u64,
    pub last_line: u64,
    /// From the first line, with any secret hidden.
    pub example: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub lines: u64,
    /// By their first lines, since a cause comes before its effects; the harmless ones last.
    pub messages: Vec<Group>,
    pub unknown_errors: Seen,
}

pub struct Scanner {
    /// Each with its alternatives, of which all the phrases must be in a line.
    groups: Vec<(Group, Vec<Vec<Finder<'static>>>)>,
    error_marks: [Finder<'static>; ERROR_MARKS.len()],
    unknown_errors: Seen,
    lines: u64,
    piece: Vec<u8>,
    is_explained: bool,
    /// The last line ended in a CR, so an LF may follow that ends no other.
    is_after_cr: bool,
}

/// What surrounds `at`. The whole piece decides what is hidden, since a cut could part a secret from its name.
fn excerpt(piece: &[u8], at: usize) -> String {
    let text = String::from_utf8_lossy(piece);
    let start = String::from_utf8_lossy(&piece[..at])
        .chars()
        .count()
        .saturating_sub(EXAMPLE_CHARACTERS / 2);
    let is_secret_flag = |word: &str| word.starts_with("--") && sounds_secret(word);
    match showable(text.as_bytes()) {
        Some(shown) if shown == text && !text.contains("EnvVar{") && !text.split(' ').any(is_secret_flag) => {
            let start = start.min(text.chars().count().saturating_sub(EXAMPLE_CHARACTERS));
            text.chars()
                .skip(start)
                .take(EXAMPLE_CHARACTERS)
                .collect::<String>()
                .trim()
                .to_owned()
        }
        _ => "(hidden, since the line may hold a secret)".to_owned(),
    }
}

/// Such as `E1225 19:48`.
fn klog_error(piece: &[u8]) -> Option<usize> {
    memchr::memchr2_iter(b'E', b'F', piece).find(|at| match piece.get(at + 1..at + 9) {
        Some([date @ .., b' ', _, _, b':']) => date.iter().all(u8::is_ascii_digit),
        _ => false,
    })
}

/// A log that was copied from a web page or a chat has them in place of spaces.
fn replace_no_break_spaces(piece: &mut Vec<u8>) {
    if memchr::memchr(0xa0, piece).is_none() {
        return;
    }
    piece.dedup_by(|second, first| {
        let is_no_break_space = [*first, *second] == "\u{a0}".as_bytes();
        if is_no_break_space {
            *first = b' ';
        }
        is_no_break_space
    });
}

impl Seen {
    fn add(&mut self, line: u64, piece: &[u8], at: usize) {
        if self.count == 0 {
            (self.first_line, self.example) = (line, excerpt(piece, at));
        }
        self.count += u64::from(std::mem::replace(&mut self.last_line, line) != line);
    }
}

impl Scanner {
    pub fn new() -> Result<Self> {
        let group = |signature: Signature| {
            let finders = |phrases: &Vec<String>| phrases.iter().map(|it| Finder::new(it).into_owned()).collect();
            let alternatives = signature.phrases.iter().map(finders).collect();
            (
                Group {
                    signature,
                    seen: Seen::default(),
                },
                alternatives,
            )
        };
        Ok(Self {
            groups: signatures::all()?.into_iter().map(group).collect(),
            error_marks: ERROR_MARKS.map(Finder::new),
            unknown_errors: Seen::default(),
            lines: 0,
            piece: Vec::new(),
            is_explained: false,
            is_after_cr: false,
        })
    }

    /// The first signature that fits takes the line.
    fn look(&mut self) {
        replace_no_break_spaces(&mut self.piece);
        let (piece, line) = (&self.piece[..], self.lines + 1);
        let find = |phrases: &Vec<Finder<'_>>| phrases.iter().try_fold(0, |_, phrase| phrase.find(piece));
        if self.is_explained {
            return;
        }
        for (group, alternatives) in &mut self.groups {
            if let Some(at) = alternatives.iter().find_map(find) {
                group.seen.add(line, piece, at);
                self.is_explained = true;
                return;
            }
        }
        if let Some(at) = klog_error(piece).or_else(|| self.error_marks.iter().find_map(|mark| mark.find(piece))) {
            self.unknown_errors.add(line, piece, at);
        }
    }

    fn extend(&mut self, bytes: &[u8]) {
        for part in bytes.chunks(OVERLAP) {
            // Without its NULs, UTF-16 is ASCII.
            match memchr::memchr(0, part) {
                Some(_) => self.piece.extend(part.iter().filter(|byte| **byte != 0)),
                None => self.piece.extend_from_slice(part),
            }
            if self.piece.len() >= PIECE {
                self.look();
                self.piece.drain(..self.piece.len() - OVERLAP);
            }
        }
    }

    pub fn line(&mut self, bytes: &[u8]) {
        self.extend(bytes);
        self.look();
        self.piece.clear();
        (self.lines, self.is_explained) = (self.lines + 1, false);
    }

    pub fn read(&mut self, mut log: impl BufRead) -> io::Result<()> {
        loop {
            let bytes = log.fill_buf()?;
            let length = match memchr::memchr2(b'\n', b'\r', bytes) {
                _ if bytes.is_empty() => return Ok(()),
                Some(end) => {
                    self.extend(&bytes[..end]);
                    if !(self.is_after_cr && self.piece.is_empty()) {
                        self.line(b"");
                    }
                    self.is_after_cr = bytes[end] == b'\r';
                    end + 1
                }
                None => {
                    self.extend(bytes);
                    bytes.len()
                }
            };
            log.consume(length);
        }
    }

    pub fn finish(mut self) -> Diagnosis {
        if !self.piece.is_empty() {
            self.line(b"");
        }
        let mut messages: Vec<_> = self
            .groups
            .into_iter()
            .map(|it| it.0)
            .filter(|it| it.seen.count > 0)
            .collect();
        messages.sort_by_key(|group| (group.signature.harmless, group.seen.first_line));
        Diagnosis {
            lines: self.lines,
            messages,
            unknown_errors: self.unknown_errors,
        }
    }
}

#[cfg(test)]
mod tests;
