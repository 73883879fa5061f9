//! A tree of YAML values that keeps each value's line, and each scalar's text as written.

use std::rc::Rc;

use super::problem::Location;

/// A scalar, list or map. An alias shares the `Value` of its anchor.
#[derive(Debug)]
pub struct Value {
    /// The line on which the value starts.
    pub line: usize,
    pub content: Content,
    pub(super) size: ExpandedSize,
}

#[derive(Debug)]
pub enum Content {
    /// A single value, such as `1.30` or `"no"`.
    Scalar {
        text: String,
        /// Whether the scalar is a string regardless of its text. This is so for quoted scalars, for `|` and `>`
        /// blocks, and for scalars with a string tag.
        quoted: bool,
    },
    List(Vec<Rc<Value>>),
    /// The entries of a map, with its merge keys (`<<`) resolved.
    Map(Vec<MapEntry>),
}

/// A key of a map, and its value.
#[derive(Debug, Clone)]
pub struct MapEntry {
    pub key: Rc<str>,
    /// The line of the key.
    pub line: usize,
    pub value: Rc<Value>,
}

/// The size that a value would have with its aliases expanded.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ExpandedSize {
    /// The number of scalars, lists and maps.
    pub values: usize,
    /// The total length of the scalars.
    pub bytes: usize,
    /// The number of nested lists and maps on the deepest path.
    pub depth: usize,
}

impl Value {
    /// Returns the text of a scalar, or `None` for a list or a map.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Whether this is YAML's null, which is also what a key without a value has.
    pub fn is_null(&self) -> bool {
        matches!(self.unquoted_text(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// Whether this is `<<`, the key that merges other maps into a map.
    pub(super) fn is_merge_key(&self) -> bool {
        self.unquoted_text() == Some("<<")
    }

    /// Names the type of the value, for an error message.
    pub(super) fn type_name(&self) -> &'static str {
        match self.content {
            Content::Scalar { .. } if self.is_null() => "nothing",
            Content::Scalar { .. } => "a single value",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        }
    }

    fn unquoted_text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, quoted: false } => Some(text),
            _ => None,
        }
    }
}

impl MapEntry {
    /// Returns the location of this entry, given the location of its map.
    pub fn location(&self, map_location: &Location) -> Location {
        map_location.child(&self.key, self.line, self.value.text())
    }
}
