//! Writes the output folder: each node's bundle, its archive, its cloud-init seed, and the Ansible inventory.

/// Builds the archives, the cloud-init seeds and the Ansible inventory.
pub mod artifacts;
/// A change to one file, and its diff.
mod file_change;
/// Keeps the output out of git.
mod gitignore;
/// Lets a render finish the work of one that was killed.
pub mod interrupted;
/// The names of the output folder's files and subfolders.
pub mod layout;
/// Tells quickly whether anything has changed since the last render of a large cluster.
pub mod render_cache;
/// Works out which settings a render changes, for `render --diff`.
pub mod summary;
/// Compares the output folder with a render, and writes what differs.
pub mod update;
