//! Helps the tests that read the samples of stored formats, in tests/stored.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::versioned_json;

/// Parses a state file of format 1, and asserts that none of its values is lost.
#[track_caller]
pub fn read_whole<T: DeserializeOwned + Serialize>(stored: &[u8]) -> T {
    let parsed = versioned_json::parse(stored, 1).unwrap();
    assert_nothing_is_lost(stored, &parsed);
    parsed
}

/// Asserts that writing `parsed` gives every value of the JSON `stored` again.
#[track_caller]
pub fn assert_nothing_is_lost(stored: &[u8], parsed: &impl Serialize) {
    let stored: Json = serde_json::from_slice(stored).unwrap();
    let written = serde_json::to_value(parsed).unwrap();
    assert!(is_subset(&stored, &written), "{stored:#}\nbecame\n{written:#}");
}

/// Whether `new` has every value of `old`. Its objects may have more keys.
fn is_subset(old: &Json, new: &Json) -> bool {
    match (old, new) {
        (Json::Object(old), _) => old.iter().all(|(key, value)| is_subset(value, &new[key])),
        (Json::Array(old), Json::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_subset(old, new))
        }
        _ => old == new,
    }
}
