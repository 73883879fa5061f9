//! A file that was given to `import`, directly or inside a folder.

use joinwright_model::text_file::TextFile;

/// An input file's text, and where the file was found.
///
/// A *host folder* is a copy of one host's files that keeps their paths, such as `cp1` in `cp1/etc/etcd/etcd.conf`.
#[derive(Debug, Clone)]
pub struct InputFile {
    pub file: TextFile,
    /// The host folder that contains the file. Outside a host folder, it is the file's parent folder.
    pub folder: String,
    /// The file's absolute path on its host, if it is in a host folder.
    pub path_on_host: Option<String>,
    /// Whether the user named the file itself on the command line, rather than a folder that contains it.
    pub is_named_by_user: bool,
    /// Whether the file is not text. If so, the text of `file` is empty.
    pub is_binary: bool,
}

impl InputFile {
    /// Returns why `import` cannot use the file, if it is binary, empty or a script.
    pub fn unusable_reason(&self) -> Option<&'static str> {
        if self.is_binary {
            Some("it is not text. If it is an archive, unpack it")
        } else if self.file.text.trim().is_empty() {
            Some("it is empty")
        } else if self.is_script() {
            Some("it is a script, and import does not run scripts")
        } else {
            None
        }
    }

    /// Whether the file starts with `#!`.
    pub fn is_script(&self) -> bool {
        self.file.text.starts_with("#!")
    }
}
