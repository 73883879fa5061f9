//! Text that remembers where it came from.

use std::fmt;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TextFile {
    pub path: String,
    pub text: String,
}

/// A line of a file. Line 0 is a source that has no lines, such as the kernel's command line.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub path: String,
    pub line: usize,
}

/// A word of a command, or a setting's value.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Located {
    pub text: String,
    pub place: Place,
}

impl AsRef<str> for Located {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl Place {
    pub fn whole(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            line: 0,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => formatter.write_str(&self.path),
            line => write!(formatter, "{}:{line}", self.path),
        }
    }
}

impl TextFile {
    pub fn new(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
        }
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn place(&self, line: usize) -> Place {
        Place {
            path: self.path.clone(),
            line,
        }
    }

    /// The trimmed lines that are neither empty nor begin with `#` or `;`.
    pub fn statements(&self) -> impl Iterator<Item = (Place, &str)> {
        let lines = self.text.lines().map(str::trim_ascii).zip(1..);
        let statements = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', ';']));
        statements.map(|(line, number)| (self.place(number), line))
    }

    /// The first statement that holds `word`, or else the file as a whole.
    pub fn place_of(&self, word: &str) -> Place {
        self.statements()
            .find(|(_, line)| line.contains(word))
            .map_or_else(|| self.place(0), |(place, _)| place)
    }
}
