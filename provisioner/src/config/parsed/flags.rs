//! A program's flags, as in a component's `extraArgs` and in `kubeletExtraArgs`.

use std::rc::Rc;

use serde_json::json;

use crate::yaml::{Content, FromYaml, List, Located, Location, Map, Problems, Required, Text, Value, sections};

sections! {
    /// A flag, where flags are written as a list.
    Flag {
        /// The name of the flag, without its leading dashes.
        "name" name: Required<Text>,
        /// The value of the flag.
        "value" value: Required<Text>,
    }
}

/// The names and values of flags, sorted by name. The names have no leading dashes.
///
/// Both v1beta3's map and v1beta4's list are accepted, so that a cluster file still works after the upgrade from
/// Kubernetes 1.30 to 1.31.
#[derive(Debug, Default)]
pub struct Flags(pub Vec<(String, Located<Text>)>);

impl FromYaml for Flags {
    fn from_yaml(value: &Rc<Value>, location: &Location, problems: &mut Problems) -> Option<Self> {
        let mut flags = match value.content {
            Content::List(_) => read_list(value, location, problems)?,
            _ => Map::from_yaml(value, location, problems)?.0,
        };
        for (name, value) in &mut flags {
            *name = name.trim_start_matches('-').to_owned();
            if name.is_empty() || name.contains(|c: char| c == '=' || c.is_whitespace()) {
                problems.add_error(
                    &value.location,
                    "the name of a flag cannot be empty, or contain `=` or a space",
                    "Write the flag's name and its value separately.",
                );
            }
        }
        flags.sort_by(|(a, _), (b, _)| a.cmp(b));
        Some(Self(flags))
    }

    fn schema() -> serde_json::Value {
        json!({"anyOf": [Map::<Text>::schema(), {"type": "array", "items": Flag::schema()}]})
    }
}

fn read_list(value: &Rc<Value>, location: &Location, problems: &mut Problems) -> Option<Vec<(String, Located<Text>)>> {
    let mut flags = Vec::new();
    for item in List::<Flag>::from_yaml(value, location, problems)?.items {
        let Flag { name, value } = item.value;
        if let Some(name) = name.get()
            && let Some(value) = value.located()
        {
            flags.push((name.as_str().to_owned(), value.clone()));
        }
    }
    Some(flags)
}
