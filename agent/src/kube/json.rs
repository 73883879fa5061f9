//! Shortcuts for reading untyped JSON, in which Kubernetes leaves out empty fields.

use serde_json::Value as Json;

/// Returns the value as a string, or an empty string if it is missing or of another type.
pub fn string_or_empty(value: &Json) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Iterates over an array. A value that is missing or of another type counts as an empty array.
pub fn elements(array: &Json) -> impl Iterator<Item = &Json> {
    array.as_array().into_iter().flatten()
}
