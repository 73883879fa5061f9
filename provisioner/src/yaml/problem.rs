//! Errors and warnings about a YAML file, each with its location in the file.

use std::ops::Deref;

use joinwright_common::diff::redact_secrets;
use joinwright_model::InvalidValue;
use serde::Serialize;

/// The location of a value in a YAML file.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Location {
    pub line: usize,
    /// The path from the top of the document, such as `nodes[2].address`.
    pub key: String,
    /// The value as written, if it is a scalar. A long value is truncated.
    pub value: Option<String>,
}

impl Location {
    /// Returns a location that has only a line number.
    pub fn at_line(line: usize) -> Self {
        Self {
            line,
            ..Self::default()
        }
    }

    /// Returns the location of `key` in the map that is at this location.
    pub fn child(&self, key: &str, line: usize, value: Option<&str>) -> Self {
        let key = if self.key.is_empty() {
            truncate(key)
        } else {
            format!("{}.{}", self.key, truncate(key))
        };
        Self {
            line,
            key,
            value: value.map(truncate),
        }
    }

    /// Returns the location at which to report that the map at this location lacks `key`.
    pub fn for_missing_key(&self, key: &str) -> Self {
        self.child(key, self.line, None)
    }

    /// Returns the location of an item in the list that is at this location.
    pub fn item(&self, index: usize, line: usize, value: Option<&str>) -> Self {
        Self {
            line,
            key: format!("{}[{index}]", self.key),
            value: value.map(truncate),
        }
    }

    /// Returns a copy that is safe to print: it has no value if the value may be secret.
    fn redacted(&self) -> Self {
        let mut location = self.clone();
        if self.value_may_be_secret() {
            location.value = None;
        }
        location
    }

    /// Whether the value may be a password, or a URL that contains one.
    fn value_may_be_secret(&self) -> bool {
        let Some(value) = &self.value else { return false };

        // A truncated URL may have lost its `@`.
        let may_contain_credentials = value.contains("://") && (value.contains(['@', '?']) || value.ends_with("..."));
        if may_contain_credentials || self.key.starts_with("proxy") || self.key.ends_with(".content") {
            return true;
        }

        // Also hide any value that would be redacted from a diff of the rendered files.
        let last_key = self.key.rsplit('.').next().unwrap_or_default();
        let line = format!("{last_key}: {value}");
        redact_secrets(line.as_bytes()) != Some(line)
    }
}

fn truncate(text: &str) -> String {
    const MAX_CHARS: usize = 120;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// A value together with its location in the file.
#[derive(Debug, Clone)]
pub struct Located<T> {
    pub value: T,
    pub location: Location,
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// One error or warning.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    #[serde(flatten)]
    pub location: Location,
    /// What is wrong.
    pub message: String,
    /// What the user should do about it.
    pub advice: String,
}

impl Problem {
    fn new(location: &Location, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            location: location.redacted(),
            message: message.into(),
            advice: advice.into(),
        }
    }

    /// Formats the problem as a compiler would, with the advice on a second line.
    fn format(&self, file_name: &str, severity: &str) -> String {
        let Location { line, key, value } = &self.location;
        let subject = match value {
            Some(value) => format!("{key} = {value:?}: "),
            None if key.is_empty() => String::new(),
            None => format!("{key}: "),
        };
        format!(
            "{file_name}:{line}: {severity}: {subject}{}\n    {}\n",
            self.message,
            self.advice.replace('\n', "\n    ")
        )
    }
}

/// Collects the errors and warnings about one file.
#[derive(Debug, Default, Serialize)]
pub struct Problems {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl Problems {
    /// Errors beyond this number are dropped, because they would not help the user and only cost memory.
    const MAX_ERRORS: usize = 20_000;

    pub fn add_error(&mut self, location: &Location, message: impl Into<String>, advice: impl Into<String>) {
        if self.errors.len() < Self::MAX_ERRORS {
            self.errors.push(Problem::new(location, message, advice));
        }
    }

    pub fn add_warning(&mut self, location: &Location, message: impl Into<String>, advice: impl Into<String>) {
        self.warnings.push(Problem::new(location, message, advice));
    }

    /// Adds `invalid` as an error.
    pub fn add_invalid(&mut self, location: &Location, invalid: InvalidValue) {
        self.add_error(location, invalid.problem, invalid.advice);
    }

    /// Returns the value in `result`, or adds its error and returns `None`.
    pub fn ok_or_report<T>(&mut self, location: &Location, result: Result<T, InvalidValue>) -> Option<T> {
        result.map_err(|invalid| self.add_invalid(location, invalid)).ok()
    }

    /// Sorts the errors and the warnings by line, and removes duplicates.
    pub fn sort_and_dedup(&mut self) {
        for list in [&mut self.errors, &mut self.warnings] {
            list.sort();
            list.dedup();
        }
    }

    /// Formats the errors and then the warnings, for the terminal.
    pub fn describe(&self, file_name: &str) -> String {
        let errors = self.errors.iter().map(|error| error.format(file_name, "error"));
        let warnings = self.warnings.iter().map(|warning| warning.format(file_name, "warning"));
        errors.chain(warnings).collect()
    }
}
