//! Shows the differences between two versions of a file, with secrets hidden.

/// Recognises secrets in text, and hides them.
mod redact;
/// Formats a unified diff.
mod unified_diff;

pub use redact::{has_bootstrap_token, is_bootstrap_token, is_secret_name, redact_secrets};
pub use unified_diff::{unified, unified_without_context};
