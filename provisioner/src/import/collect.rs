//! From the paths that the user names to text files.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use joinwright_common::exit::bad_input;
use joinwright_common::files::{self, folder_of};
use joinwright_model::text_file::TextFile;

use super::Source;
use crate::limits::{DEEPEST_NESTING, MOST_IMPORTED_BYTES, MOST_IMPORTED_FILES};
use crate::yaml::decode;

/// A folder with one of these in it mirrors a host's root.
const TOPS: [&str; 6] = ["etc", "usr", "lib", "var", "run", "opt"];
/// Room for 10,000 Nodes of 25 KB.
const MAX_NODE_LIST_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Collected {
    pub sources: Vec<Source>,
    pub unread: Vec<String>,
    seen: BTreeSet<PathBuf>,
    bytes: usize,
}

/// Where a host's root ends in `path`. What the user has typed counts only from its last `etc`, or `usr/lib`, on.
fn root_of(path: &Path, named: &Path) -> Option<PathBuf> {
    let parts: Vec<_> = folder_of(path).components().collect();
    let is = |at: usize, names: &[&str]| {
        parts
            .get(at)
            .is_some_and(|it| names.iter().any(|name| it.as_os_str() == *name))
    };
    let typed = named.components().count().min(parts.len());
    let is_top = |at: &usize| {
        is(*at, &["etc"]) || (is(*at, &["usr", "var"]) && is(at + 1, &["lib"]) && is(at + 2, &["systemd", "kubelet"]))
    };
    let at = (0..typed)
        .rfind(is_top)
        .or_else(|| (typed..parts.len()).find(|at| is(*at, &TOPS)))?;
    Some(parts[..at].iter().collect())
}

fn may_list_nodes(path: &Path) -> bool {
    path.extension().is_some_and(|it| {
        ["json", "yaml", "yml"]
            .iter()
            .any(|known| it.eq_ignore_ascii_case(known))
    })
}

/// The Nodes of a large cluster take more room than any other file that we read.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    if !may_list_nodes(path) || !path.is_file() {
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

impl Collected {
    fn file(&mut self, path: &Path, named: &Path) -> Result<()> {
        let label = path.display().to_string();
        let bytes = match read(path) {
            Ok(bytes) => bytes,
            Err(error) if path == named => return Err(bad_input(format!("cannot read {label}: {error}"))),
            Err(error) => {
                // No program's settings are that large.
                let is_large = path.metadata().is_ok_and(|it| it.len() > files::LARGEST_FILE);
                if !is_large || may_list_nodes(path) {
                    self.unread.push(format!("{label}: {error}"));
                }
                return Ok(());
            }
        };
        let decoded = decode(&bytes);
        let is_binary = decoded.is_err() && bytes.contains(&0);
        let text = match decoded {
            Ok(text) => text,
            Err(_) if is_binary => String::new(),
            // A comment in Latin-1 harms no setting.
            Err(_) => String::from_utf8_lossy(&bytes).into_owned(),
        };
        self.bytes += text.len();
        if self.bytes > MOST_IMPORTED_BYTES || self.seen.len() > MOST_IMPORTED_FILES {
            let limit = format!("{MOST_IMPORTED_FILES} files or {} MiB", MOST_IMPORTED_BYTES >> 20);
            return Err(bad_input(format!(
                "{} passes the limit of {limit}. Name only the settings.",
                named.display()
            )));
        }
        let root = root_of(path, named);
        let on_host = root
            .as_ref()
            .and_then(|root| path.strip_prefix(root).ok())
            .map(|it| format!("/{}", it.display()));
        let folder = root.as_deref().unwrap_or(folder_of(path)).display().to_string();
        self.sources.push(Source {
            file: TextFile::new(label, text),
            folder,
            on_host,
            is_named: path == named,
            is_binary,
        });
        Ok(())
    }

    fn visit(&mut self, path: &Path, named: &Path) -> Result<()> {
        // A link in a copy of a host's files would lead into this machine's.
        let is_absolute_link = path != named && path.read_link().is_ok_and(|to| to.is_absolute());
        let Ok(real) = path.canonicalize() else {
            return if path == named { self.file(path, named) } else { Ok(()) };
        };
        if is_absolute_link || !self.seen.insert(real) {
            return Ok(());
        }
        if !path.is_dir() {
            return if path == named || path.is_file() {
                self.file(path, named)
            } else {
                Ok(())
            };
        }
        if path.components().count() > named.components().count() + DEEPEST_NESTING {
            self.unread.push(format!("{}: it lies too deep", path.display()));
            return Ok(());
        }
        let names = files::list(path)
            .inspect_err(|error| self.unread.push(format!("{error:#}")))
            .unwrap_or_default();
        let mut paths: Vec<_> = names
            .iter()
            .filter(|name| *name != ".git")
            .map(|name| path.join(name))
            .collect();
        paths.retain(|path| !(path.is_symlink() && path.is_dir()));
        paths.iter().try_for_each(|path| self.visit(path, named))
    }
}

pub fn collect(paths: &[PathBuf]) -> Result<Collected> {
    let mut collected = Collected::default();
    for path in paths {
        let path: PathBuf = path
            .components()
            .filter(|it| *it != Component::CurDir || path.components().count() == 1)
            .collect();
        collected.visit(&path, &path)?;
    }
    // Ansible reads these beside an inventory.
    let inventories = collected
        .sources
        .iter()
        .filter(|it| it.is_named && super::input::kind::kind(it).is_inventory());
    let folders: Vec<_> = inventories
        .map(|it| Path::new(&it.file.path).with_file_name(""))
        .collect();
    for path in folders
        .iter()
        .flat_map(|folder| super::inventory::FOLDERS.map(|name| folder.join(name)))
    {
        if path.is_dir() {
            collected.visit(&path, &path)?;
        }
    }
    collected.sources.sort_by(|a, b| a.file.path.cmp(&b.file.path));
    Ok(collected)
}
