//! Parses YAML and JSON into values that know their file and line, so that findings can point at them.

use std::rc::Rc;

use joinwright_model::text_file::{FileLocation, TextFile};
use serde_yaml::Value as Yaml;

use super::findings::Findings;
use crate::yaml::{self, Content, Problems, Value};

/// The message for a line that cannot be parsed because it still has template syntax, such as `{{ name }}`.
pub const UNEXPANDED_TEMPLATE: &str = "this line has a template placeholder. Import the expanded file instead";

/// A map, list or scalar in an input file. It is cheap to clone.
#[derive(Clone)]
pub struct YamlItem {
    value: Rc<Value>,
    pub location: FileLocation,
    /// The number of lines in the file before the parsed text. It is not 0 for a document embedded in a ConfigMap.
    line_offset: usize,
}

/// Returns the documents in `file`, and reports its syntax errors.
pub fn parse_documents(file: &TextFile, findings: &mut Findings) -> Vec<YamlItem> {
    parse_documents_at(&file.text, &file.whole_file_location(), findings)
}

/// Returns the documents in `text`, and reports its syntax errors. `text` begins on the line after `start`.
pub fn parse_documents_at(text: &str, start: &FileLocation, findings: &mut Findings) -> Vec<YamlItem> {
    let location_in_file = |line: usize| FileLocation {
        path: start.path.clone(),
        line: start.line + line,
    };

    let mut problems = Problems::default();
    let documents = yaml::parse_third_party(text, &mut problems);
    for error in problems.errors {
        let location = location_in_file(error.location.line);
        let line = text
            .lines()
            .nth(error.location.line.saturating_sub(1))
            .unwrap_or_default();
        if line.contains("{{") || line.contains("{%") {
            findings.add_syntax_error(&location, UNEXPANDED_TEMPLATE);
        } else {
            findings.add_syntax_error(&location, format!("{}. {}", error.message, error.advice));
        }
    }

    documents
        .into_iter()
        .map(|value| YamlItem {
            location: location_in_file(value.line),
            value,
            line_offset: start.line,
        })
        .collect()
}

impl YamlItem {
    pub fn is_map(&self) -> bool {
        matches!(self.value.content, Content::Map(_))
    }

    pub fn is_null(&self) -> bool {
        self.value.is_null()
    }

    /// Returns the keys and values of a map, or nothing if this is not a map.
    pub fn entries(&self) -> impl Iterator<Item = (&str, Self)> {
        let entries = match &self.value.content {
            Content::Map(entries) => &entries[..],
            _ => &[],
        };
        entries
            .iter()
            .map(|entry| (&*entry.key, self.child(&entry.value, entry.line)))
    }

    /// Returns the items of a list, or nothing if this is not a list.
    pub fn items(&self) -> Vec<Self> {
        match &self.value.content {
            Content::List(items) => items.iter().map(|item| self.child(item, item.line)).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns the text of a scalar. It is empty for a null, a list or a map.
    pub fn text(&self) -> &str {
        if self.is_null() {
            return "";
        }
        self.value.text().unwrap_or_default()
    }

    /// Returns a map's value for `key`. Unlike in `get`, a dot is part of the key. A null counts as absent.
    pub fn get_literal_key(&self, key: &str) -> Option<Self> {
        let Content::Map(entries) = &self.value.content else {
            return None;
        };
        let entry = entries
            .iter()
            .find(|entry| *entry.key == *key && !entry.value.is_null())?;
        Some(self.child(&entry.value, entry.line))
    }

    /// Returns the value at a dotted path, such as `metadata.name`.
    pub fn get(&self, path: &str) -> Option<Self> {
        path.split('.')
            .try_fold(self.clone(), |item, key| item.get_literal_key(key))
    }

    /// Returns the items of the list at a dotted path, or nothing if there is no list.
    pub fn items_at(&self, path: &str) -> Vec<Self> {
        self.get(path).map(|list| list.items()).unwrap_or_default()
    }

    /// Returns the text of the scalar at a dotted path. It is empty if there is no scalar.
    pub fn text_at(&self, path: &str) -> String {
        self.get(path).map(|item| item.text().to_owned()).unwrap_or_default()
    }

    /// Converts the item to a plain YAML value, without locations.
    pub fn to_yaml(&self) -> Yaml {
        if self.is_null() {
            return Yaml::Null;
        }
        match &self.value.content {
            Content::Scalar { text, quoted: true } => text.as_str().into(),
            Content::Scalar { text, .. } => yaml::infer_scalar(text),
            Content::List(_) => self.items().iter().map(Self::to_yaml).collect(),
            Content::Map(_) => {
                let entries = self.entries().map(|(key, value)| (key.into(), value.to_yaml()));
                Yaml::Mapping(entries.collect())
            }
        }
    }

    /// Wraps a value nested in this one. `line` counts from the start of the parsed text.
    fn child(&self, value: &Rc<Value>, line: usize) -> Self {
        Self {
            value: value.clone(),
            location: FileLocation {
                path: self.location.path.clone(),
                line: self.line_offset + line,
            },
            line_offset: self.line_offset,
        }
    }
}
