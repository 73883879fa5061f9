//! Shows the differences between two versions of a file, with secrets hidden.

/// Recognises secrets in text, and hides them.
mod redact;
/// Formats a unified diff.
mod unified_diff;

pub use redact::{has_bootstrap_token, is_bootstrap_token, showable, sounds_secret};
pub use unified_diff::{changed_lines, unified};
