//! Errors and warnings, each tied to its place in the file.

use std::ops::Deref;

use joinwright_common::diff::showable;
use joinwright_model::Invalid;
use serde::Serialize;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub line: usize,
    /// The way down from the top, such as `nodes[2].address`.
    pub key: String,
    /// As typed, where it is a single value.
    pub value: Option<String>,
}

impl Place {
    pub fn line(line: usize) -> Self {
        Self {
            line,
            ..Self::default()
        }
    }

    pub fn child(&self, key: &str, line: usize, value: Option<&str>) -> Self {
        let key = if self.key.is_empty() {
            shorten(key)
        } else {
            format!("{}.{}", self.key, shorten(key))
        };
        Self {
            line,
            key,
            value: value.map(shorten),
        }
    }

    pub fn item(&self, index: usize, line: usize, value: Option<&str>) -> Self {
        Self {
            line,
            key: format!("{}[{index}]", self.key),
            value: value.map(shorten),
        }
    }

    /// The value may be a password, or a URL with one.
    fn without_secret(&self) -> Self {
        let is_harmless = |value: &String| {
            let line = format!("{}: {value}", self.key.rsplit('.').next().unwrap_or_default());
            // A value that was shortened may have lost its `@`.
            let may_hold_login = value.contains("://") && (value.contains(['@', '?']) || value.ends_with("..."));
            !may_hold_login && !self.key.starts_with("proxy") && showable(line.as_bytes()) == Some(line)
        };
        Self {
            value: self.value.clone().filter(is_harmless),
            ..self.clone()
        }
    }
}

fn shorten(text: &str) -> String {
    const LONGEST: usize = 120;
    text.char_indices()
        .nth(LONGEST)
        .map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

/// A value and where it was typed.
#[derive(Debug, Clone)]
pub struct At<T> {
    pub value: T,
    pub place: Place,
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    #[serde(flatten)]
    pub place: Place,
    pub message: String,
    pub advice: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Problems {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl Problems {
    /// Beyond this many, more errors help nobody and only cost memory.
    const MOST_ERRORS: usize = 20_000;

    pub fn error(&mut self, place: &Place, message: impl Into<String>, advice: impl Into<String>) {
        if self.errors.len() < Self::MOST_ERRORS {
            self.errors.push(Problem {
                place: place.without_secret(),
                message: message.into(),
                advice: advice.into(),
            });
        }
    }

    pub fn warn(&mut self, place: &Place, message: impl Into<String>, advice: impl Into<String>) {
        self.warnings.push(Problem {
            place: place.without_secret(),
            message: message.into(),
            advice: advice.into(),
        });
    }

    pub fn invalid(&mut self, place: &Place, invalid: Invalid) {
        self.error(place, invalid.problem, invalid.advice);
    }

    /// The value, or `None` with the error noted.
    pub fn accept<T>(&mut self, place: &Place, result: Result<T, Invalid>) -> Option<T> {
        result.map_err(|invalid| self.invalid(place, invalid)).ok()
    }

    pub fn sort(&mut self) {
        for list in [&mut self.errors, &mut self.warnings] {
            list.sort();
            list.dedup();
        }
    }

    pub fn describe(&self, file: &str) -> String {
        let errors = self.errors.iter().map(|problem| problem.describe(file, "error"));
        errors
            .chain(self.warnings.iter().map(|problem| problem.describe(file, "warning")))
            .collect()
    }
}

impl Problem {
    fn describe(&self, file: &str, severity: &str) -> String {
        let Place { line, key, value } = &self.place;
        let subject = match value {
            Some(value) => format!("{key} = {value:?}: "),
            None if key.is_empty() => String::new(),
            None => format!("{key}: "),
        };
        format!(
            "{file}:{line}: {severity}: {subject}{}\n    {}\n",
            self.message, self.advice
        )
    }
}
