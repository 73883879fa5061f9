//! The files that an nftables file includes.

use std::path::Path;

use crate::firewall::parse::nft_file;
use crate::host::files;

const MAX_FILES: usize = 256;
/// Where nft looks for a relative name, after the including file's folder.
const DEFAULT_FOLDER: &str = "/etc";

fn matching(folder: &Path, pattern: &str) -> Vec<String> {
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let found = glob::glob_with(&folder.join(pattern).to_string_lossy(), options)
        .into_iter()
        .flatten()
        .flatten();
    found
        .filter_map(|path| path.into_os_string().into_string().ok())
        .collect()
}

/// `main`, and then each file that it includes at any depth, once.
pub fn with_includes(main: &str) -> Vec<String> {
    let mut paths = vec![main.to_owned()];
    let mut next = 0;
    while let Some(path) = paths.get(next).cloned() {
        next += 1;
        let Ok(file) = files::required(&path) else { continue };
        for pattern in nft_file::includes(&file.text) {
            let folders = Path::new(&path).parent().into_iter().chain([Path::new(DEFAULT_FOLDER)]);
            let found = folders
                .map(|folder| matching(folder, pattern))
                .find(|found| !found.is_empty());
            for included in found.unwrap_or_default() {
                let real = files::real_path(&included);
                if paths.len() < MAX_FILES && paths.iter().all(|known| files::real_path(known) != real) {
                    paths.push(included);
                }
            }
        }
    }
    paths
}
