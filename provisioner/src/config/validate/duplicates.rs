//! Reports values in the cluster file that must be unique but are repeated.

use std::collections::HashMap;
use std::hash::Hash;

use crate::yaml::{Location, Problems};

/// Adds an error for each value that equals an earlier one. `noun` names the values in the message, such as "address".
pub fn report_duplicates<'a, T: Hash + Eq>(
    values: impl IntoIterator<Item = (T, &'a Location)>,
    noun: &str,
    advice: &str,
    problems: &mut Problems,
) {
    let mut first_locations = HashMap::new();
    for (value, location) in values {
        let first: &Location = first_locations.entry(value).or_insert(location);
        if first != location {
            let message = format!("the same {noun} as {} on line {}", first.key, first.line);
            problems.add_error(location, message, advice);
        }
    }
}
