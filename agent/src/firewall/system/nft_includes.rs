//! Finds the files that an nftables file includes.

use std::path::Path;

use crate::firewall::parse::nft_file;
use crate::host::files;

/// The most files that are listed. Any further includes are ignored.
const MAX_FILES: usize = 256;
/// Where nft looks for a relative path that is not in the including file's directory.
const DEFAULT_INCLUDE_DIR: &str = "/etc";

/// Returns `main_file`, followed by every file that it includes, directly or not. No file is listed twice.
pub fn file_and_includes(main_file: &str) -> Vec<String> {
    let mut paths = vec![main_file.to_owned()];
    // The list is also the queue of the files to read.
    let mut next_to_read = 0;
    while let Some(path) = paths.get(next_to_read).cloned() {
        next_to_read += 1;
        let Ok(file) = files::read_required(&path) else {
            continue;
        };
        for pattern in nft_file::include_patterns(&file.text) {
            for included in resolve_include(&path, pattern) {
                if paths.len() < MAX_FILES && !contains_same_file(&paths, &included) {
                    paths.push(included);
                }
            }
        }
    }
    paths
}

/// Whether one of `paths` leads to the same file as `path`, once symbolic links are followed.
fn contains_same_file(paths: &[String], path: &str) -> bool {
    let real_path = files::resolve_symlink(path);
    paths.iter().any(|other| files::resolve_symlink(other) == real_path)
}

/// The files that `include "PATTERN"` stands for in `including_file`.
fn resolve_include(including_file: &str, pattern: &str) -> Vec<String> {
    if let Some(directory) = Path::new(including_file).parent() {
        let paths = expand_pattern(directory, pattern);
        if !paths.is_empty() {
            return paths;
        }
    }
    expand_pattern(Path::new(DEFAULT_INCLUDE_DIR), pattern)
}

/// The paths that match `pattern`, which may be relative to `directory`. As in nft, `*` matches no hidden file.
fn expand_pattern(directory: &Path, pattern: &str) -> Vec<String> {
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let Ok(paths) = glob::glob_with(&directory.join(pattern).to_string_lossy(), options) else {
        return Vec::new();
    };
    paths
        .filter_map(Result::ok)
        .filter_map(|path| path.into_os_string().into_string().ok())
        .collect()
}
