//! The files that `import` is given, and how the kind of each is detected.

/// The meaning of Ansible's group names, and of paths in `group_vars` and `host_vars`.
pub mod ansible;
/// One input file.
mod file;
/// Detects a file's kind from its content.
mod kind;

pub use file::InputFile;
pub use kind::{DetectedFile, FileKind, files_of_kind, is_variable_assignment};
