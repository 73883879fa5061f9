//! Text together with the file and line that it came from, so that a message can point to that line.

use std::fmt;

/// The path and content of a text file that has been read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TextFile {
    pub path: String,
    pub text: String,
}

impl TextFile {
    /// Pairs content with the path that it was read from.
    pub fn new(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
        }
    }

    /// Returns the last component of the path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Returns the location of a line in this file.
    pub fn location(&self, line: usize) -> FileLocation {
        FileLocation {
            path: self.path.clone(),
            line,
        }
    }

    /// Returns a location that refers to this file as a whole.
    pub fn whole_file_location(&self) -> FileLocation {
        FileLocation::whole_file(&self.path)
    }

    /// Returns the trimmed lines with their locations, skipping empty lines and comments (`#` or `;`).
    pub fn content_lines(&self) -> impl Iterator<Item = (FileLocation, &str)> {
        let numbered_lines = self.text.lines().map(str::trim_ascii).zip(1..);
        numbered_lines
            .filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', ';']))
            .map(|(line, number)| (self.location(number), line))
    }

    /// Returns the location of the first non-comment line that contains `word`, or of the whole file if none does.
    pub fn location_of_text(&self, word: &str) -> FileLocation {
        match self.content_lines().find(|(_, line)| line.contains(word)) {
            Some((location, _)) => location,
            None => self.whole_file_location(),
        }
    }
}

/// A line in a file, displayed as `path:line`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileLocation {
    pub path: String,
    /// Counted from 1. It is 0 for a whole file, or for a source without lines such as the kernel's command line.
    pub line: usize,
}

impl FileLocation {
    /// Returns a location that has no line number.
    pub fn whole_file(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            line: 0,
        }
    }
}

impl fmt::Display for FileLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => formatter.write_str(&self.path),
            line => write!(formatter, "{}:{line}", self.path),
        }
    }
}

/// A piece of text and where it was written, such as a command's argument or a setting's value.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LocatedText {
    pub text: String,
    pub location: FileLocation,
}

impl LocatedText {
    /// Pairs text with a copy of its location.
    pub fn new(text: impl Into<String>, location: &FileLocation) -> Self {
        Self {
            text: text.into(),
            location: location.clone(),
        }
    }
}

impl AsRef<str> for LocatedText {
    fn as_ref(&self) -> &str {
        &self.text
    }
}
