//! The result of scanning a log. `diagnose -o json` prints these types.

use serde::Serialize;

use super::signatures::Signature;

/// What was found in a log.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    /// The number of lines that were read.
    pub lines: u64,
    /// The known messages, in the order in which they first appear, since a cause comes before its effects. Harmless
    /// messages come last.
    pub messages: Vec<KnownMessage>,
    /// The lines that are marked as errors, but are not a known message.
    pub unknown_errors: Occurrences,
}

/// A known message that was found: its signature (how to recognise it, and what it means) and the matching lines.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KnownMessage {
    #[serde(flatten)]
    pub signature: Signature,
    #[serde(flatten)]
    pub occurrences: Occurrences,
}

/// How many lines of one kind a log has, and where. Lines are numbered from 1.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Occurrences {
    pub count: u64,
    pub first_line: u64,
    pub last_line: u64,
    /// An excerpt of the first line, or a placeholder if that may contain a secret.
    pub example: String,
}
