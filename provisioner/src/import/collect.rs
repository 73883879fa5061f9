//! Loads the files and folders that the user names on the command line.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use joinwright_common::exit::bad_input;
use joinwright_common::files::{self, parent_folder};
use joinwright_model::text_file::TextFile;

use super::input::ansible::VARIABLES_FOLDERS;
use super::input::{FileKind, InputFile};
use crate::limits::{MAX_IMPORTED_BYTES, MAX_IMPORTED_FILES, MAX_NESTING_DEPTH};
use crate::yaml::decode_utf8_or_utf16;

/// A folder that contains one of these is taken to be a copy of a host's root.
const TOP_LEVEL_FOLDERS: [&str; 6] = ["etc", "usr", "lib", "var", "run", "opt"];

/// The size limit for a file that may be the output of `kubectl get nodes`. It allows 10,000 Nodes of 25 KB each.
const MAX_NODE_LIST_BYTES: u64 = 256 << 20;

/// The files that were loaded, and the errors for those that could not be.
#[derive(Default)]
pub struct CollectedFiles {
    /// The loaded files, sorted by path.
    pub inputs: Vec<InputFile>,
    /// One message for each file or folder that could not be read.
    pub read_errors: Vec<String>,
    /// The canonical paths seen so far, so that nothing is loaded twice.
    visited: BTreeSet<PathBuf>,
    total_bytes: usize,
}

/// Loads each of `paths`, and everything below those that are folders.
///
/// It fails if a file in `paths` cannot be read, or if there is too much input. Other errors go into `read_errors`.
pub fn collect_files(paths: &[PathBuf]) -> Result<CollectedFiles> {
    let mut collected = CollectedFiles::default();
    for path in paths {
        let path = without_leading_dot(path);
        collected.visit(&path, &path)?;
    }

    for folder in variables_folders_beside_inventories(&collected.inputs) {
        if folder.is_dir() {
            collected.visit(&folder, &folder)?;
        }
    }

    collected.inputs.sort_by(|a, b| a.file.path.cmp(&b.file.path));
    Ok(collected)
}

impl CollectedFiles {
    /// Loads the file or folder at `path`. `named_path` is the path on the command line that led to it.
    fn visit(&mut self, path: &Path, named_path: &Path) -> Result<()> {
        let is_named_by_user = path == named_path;
        let Ok(canonical_path) = path.canonicalize() else {
            // A broken link in a folder is skipped. A path that the user named is read anyway: it may be a pipe, and if
            // it does not exist, reading it gives the error.
            if is_named_by_user {
                self.load_file(path, named_path)?;
            }
            return Ok(());
        };

        // An absolute link in a copy of a host's files would lead to this machine's files.
        if !is_named_by_user && path.read_link().is_ok_and(|target| target.is_absolute()) {
            return Ok(());
        }
        if !self.visited.insert(canonical_path) {
            return Ok(());
        }

        if path.is_dir() {
            self.visit_folder(path, named_path)
        } else if is_named_by_user || path.is_file() {
            self.load_file(path, named_path)
        } else {
            Ok(())
        }
    }

    /// Visits everything in `folder`, except `.git` and links to folders.
    fn visit_folder(&mut self, folder: &Path, named_path: &Path) -> Result<()> {
        if folder.components().count() > named_path.components().count() + MAX_NESTING_DEPTH {
            let error = format!("{}: it is more than {MAX_NESTING_DEPTH} folders deep", folder.display());
            self.read_errors.push(error);
            return Ok(());
        }

        let names = match files::list_folder(folder) {
            Ok(names) => names,
            Err(error) => {
                self.read_errors.push(format!("{error:#}"));
                return Ok(());
            }
        };
        for name in names.iter().filter(|name| *name != ".git") {
            let path = folder.join(name);
            let is_link_to_folder = path.is_symlink() && path.is_dir();
            if !is_link_to_folder {
                self.visit(&path, named_path)?;
            }
        }
        Ok(())
    }

    fn load_file(&mut self, path: &Path, named_path: &Path) -> Result<()> {
        let is_named_by_user = path == named_path;
        let bytes = match read_with_size_limit(path) {
            Ok(bytes) => bytes,
            Err(error) if is_named_by_user => {
                return Err(bad_input(format!("cannot read {}: {error}", path.display())));
            }
            Err(error) => {
                if !is_too_large_for_settings(path) {
                    self.read_errors.push(format!("{}: {error}", path.display()));
                }
                return Ok(());
            }
        };

        let text = decode_text(&bytes);
        let is_binary = text.is_none();
        let text = text.unwrap_or_default();
        self.total_bytes += text.len();
        self.check_limits(named_path)?;

        let host_root = find_host_root(path, named_path);
        let path_below_root = host_root.as_ref().and_then(|root| path.strip_prefix(root).ok());
        self.inputs.push(InputFile {
            file: TextFile::new(path.display().to_string(), text),
            folder: host_root
                .as_deref()
                .unwrap_or(parent_folder(path))
                .display()
                .to_string(),
            path_on_host: path_below_root.map(|relative| format!("/{}", relative.display())),
            is_named_by_user,
            is_binary,
        });
        Ok(())
    }

    /// Fails if too many files or bytes have been loaded.
    fn check_limits(&self, named_path: &Path) -> Result<()> {
        if self.total_bytes > MAX_IMPORTED_BYTES || self.visited.len() > MAX_IMPORTED_FILES {
            return Err(bad_input(format!(
                "with {}, the input exceeds the limit of {MAX_IMPORTED_FILES} files or {} MiB. \
                 Name only the configuration files, or the folders that hold them.",
                named_path.display(),
                MAX_IMPORTED_BYTES >> 20
            )));
        }
        Ok(())
    }
}

/// Turns `./a/b` into `a/b`, and leaves `.` as it is.
fn without_leading_dot(path: &Path) -> PathBuf {
    let is_single_component = path.components().count() == 1;
    path.components()
        .filter(|component| is_single_component || *component != Component::CurDir)
        .collect()
}

/// Returns the paths of `group_vars` and `host_vars` beside each inventory that the user named. Ansible reads them too.
fn variables_folders_beside_inventories(inputs: &[InputFile]) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for input in inputs {
        if input.is_named_by_user && FileKind::detect(input).is_inventory() {
            let inventory = Path::new(&input.file.path);
            folders.extend(VARIABLES_FOLDERS.map(|name| inventory.with_file_name(name)));
        }
    }
    folders
}

/// Returns the leading part of `path` that stands for a host's root, such as `hosts/cp1` in `hosts/cp1/etc/hosts`.
///
/// The root ends before a folder that is typical of a host:
///
/// 1. Within `named_path`, that is the last `etc`, or a path such as `usr/lib/systemd` or `var/lib/kubelet`. A plain
///    `var` or `opt` does not count, because the user's copy may itself be stored below one on this machine.
/// 2. Otherwise, it is the first of `TOP_LEVEL_FOLDERS` below `named_path`.
fn find_host_root(path: &Path, named_path: &Path) -> Option<PathBuf> {
    let folders: Vec<_> = parent_folder(path).components().map(Component::as_os_str).collect();
    let is_one_of = |index: usize, names: &[&str]| {
        let folder = folders.get(index).and_then(|folder| folder.to_str());
        folder.is_some_and(|folder| names.contains(&folder))
    };
    let starts_lib_path = |index: usize| {
        is_one_of(index, &["usr", "var"])
            && is_one_of(index + 1, &["lib"])
            && is_one_of(index + 2, &["systemd", "kubelet"])
    };

    let named_path_length = named_path.components().count().min(folders.len());
    let within_named_path = (0..named_path_length).rfind(|&index| is_one_of(index, &["etc"]) || starts_lib_path(index));
    let below_named_path = (named_path_length..folders.len()).find(|&index| is_one_of(index, &TOP_LEVEL_FOLDERS));
    let root_length = within_named_path.or(below_named_path)?;
    Some(folders[..root_length].iter().collect())
}

/// Reads a file. The size limit is higher for a file that may list the Nodes of a large cluster.
fn read_with_size_limit(path: &Path) -> io::Result<Vec<u8>> {
    if !may_be_node_list(path) || !path.is_file() {
        return files::read(path);
    }

    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_NODE_LIST_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_NODE_LIST_BYTES {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {} MiB",
            MAX_NODE_LIST_BYTES >> 20
        )));
    }
    Ok(bytes)
}

/// Whether the file's extension is that of JSON or YAML.
fn may_be_node_list(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    extension == "json" || extension == "yaml" || extension == "yml"
}

/// Whether the file is larger than any program's configuration, so that it can be skipped without an error message.
fn is_too_large_for_settings(path: &Path) -> bool {
    let is_large = path
        .metadata()
        .is_ok_and(|metadata| metadata.len() > files::MAX_FILE_SIZE);
    is_large && !may_be_node_list(path)
}

/// Decodes a file's bytes. Returns `None` for a binary file.
fn decode_text(bytes: &[u8]) -> Option<String> {
    match decode_utf8_or_utf16(bytes) {
        Ok(text) => Some(text),
        Err(_) if bytes.contains(&0) => None,
        // Invalid UTF-8, such as a comment in Latin-1, does not affect the settings.
        Err(_) => Some(String::from_utf8_lossy(bytes).into_owned()),
    }
}
