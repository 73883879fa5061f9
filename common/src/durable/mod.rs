//! Writes files atomically and durably, so that neither a reader nor a power cut can observe a partly written file.

/// Changes many files together, and undoes the changes if one of them fails.
mod batch;
/// Kills the process at a chosen step, for tests of crash recovery.
mod crash_test;
/// Writes or deletes one file.
mod file;
/// Creates folders with exact permissions.
mod folders;
/// The temporary files that exist next to a file while it is replaced.
mod staging;
/// Flushes files and folders to disk.
mod sync;

pub use batch::Batch;
pub use crash_test::fail_point;
pub use file::{remove, write};
pub use folders::{create_folder, create_folder_with_parents, missing_folders, set_mode};
pub use staging::{is_temporary, staging_path, temporary_paths};
pub use sync::sync_parent_folder;
