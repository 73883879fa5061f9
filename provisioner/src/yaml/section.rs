//! Declares and reads sections: YAML maps that have a fixed set of keys.

use std::rc::Rc;

use joinwright_model::{InvalidValue, closest_match};
use serde_json::{Value as Json, json};

use super::problem::{Location, Problems};
use super::read::expect_map;
use super::tree::Value;

/// Top-level keys with this prefix are ignored, so that they can hold YAML anchors for use elsewhere.
const IGNORED_KEY_PREFIX: &str = "x-";

/// Declares a struct for each section, and implements `FromYaml` for it.
///
/// Each key is written as `"yamlKey" rust_field: Field<Type>,`, or with `Required<Type>`. Users read a key's doc
/// comment: it is the key's description in the JSON Schema, and part of the error for a missing required key.
macro_rules! sections {
    ($(
        $(#[doc = $section_doc:literal])*
        $name:ident {
            $($(#[doc = $doc:literal])+ $key:literal $field:ident: $wrapper:ident<$type:ty>,)+
        }
    )+) => {$(
        $(#[doc = $section_doc])*
        #[derive(Debug, Default)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $field: $wrapper<$type>,)+
        }

        impl $name {
            const KEYS: &[$crate::yaml::SectionKey] = &[$($crate::yaml::SectionKey {
                name: $key,
                // Strings cannot be compared in a constant, but bytes can be matched.
                required: matches!(stringify!($wrapper).as_bytes(), b"Required"),
                description: concat!($($doc),+),
                schema: <$type as $crate::yaml::FromYaml>::schema,
            }),+];
        }

        impl $crate::yaml::FromYaml for $name {
            fn from_yaml(
                value: &std::rc::Rc<$crate::yaml::Value>,
                location: &$crate::yaml::Location,
                problems: &mut $crate::yaml::Problems,
            ) -> Option<Self> {
                let mut section = Self::default();
                $crate::yaml::read_section(Self::KEYS, value, location, problems, |key, value, location, problems| {
                    match key {
                        $($key => section.$field = $wrapper::read(value, location, problems),)+
                        _ => {}
                    }
                })?;
                Some(section)
            }

            fn schema() -> serde_json::Value {
                $crate::yaml::section_schema(Self::KEYS)
            }
        }
    )+};
}
pub(crate) use sections;

/// Describes one key of a section.
pub struct SectionKey {
    pub name: &'static str,
    pub required: bool,
    /// The key's doc comment, which starts with a space.
    pub description: &'static str,
    /// Returns the JSON Schema of the key's value.
    pub schema: fn() -> Json,
}

/// Calls `set_field` for each known key in `value`, and reports unknown keys and missing required keys.
///
/// Returns `None` if `value` is not a map.
pub fn read_section(
    keys: &[SectionKey],
    value: &Value,
    location: &Location,
    problems: &mut Problems,
    mut set_field: impl FnMut(&str, &Rc<Value>, Location, &mut Problems),
) -> Option<()> {
    let entries = expect_map(value, location, problems)?;
    let known_names: Vec<_> = keys.iter().map(|key| key.name).collect();
    let is_top_level = location.key.is_empty();

    // A required key that is only misspelt is not also reported as missing.
    let mut misspelt_names = Vec::new();
    for entry in entries {
        let name: &str = &entry.key;
        let is_ignored = is_top_level && name.starts_with(IGNORED_KEY_PREFIX);
        if known_names.contains(&name) {
            set_field(name, &entry.value, entry.location(location), problems);
        } else if !is_ignored {
            if let Some(intended_name) = closest_match(name, &known_names) {
                misspelt_names.push(intended_name);
            }
            problems.add_invalid(
                &entry.location(location),
                InvalidValue::unknown("key", name, &known_names),
            );
        }
    }

    let has_value = |name: &str| {
        entries
            .iter()
            .any(|entry| *entry.key == *name && !entry.value.is_null())
    };
    for key in keys {
        if key.required && !misspelt_names.contains(&key.name) && !has_value(key.name) {
            let advice = format!("Add `{}`. {}", key.name, key.description.trim());
            problems.add_error(&location.for_missing_key(key.name), "this key is required", advice);
        }
    }
    Some(())
}

/// Returns the JSON Schema of a section with these keys.
pub fn section_schema(keys: &[SectionKey]) -> Json {
    let properties: serde_json::Map<_, _> = keys.iter().map(|key| (key.name.to_owned(), key_schema(key))).collect();
    let required: Vec<_> = keys.iter().filter(|key| key.required).map(|key| key.name).collect();
    json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}

fn key_schema(key: &SectionKey) -> Json {
    let mut schema = (key.schema)();
    if !key.required {
        schema = json!({"anyOf": [schema, {"type": "null"}]});
    }
    schema["description"] = key.description.trim().into();
    schema
}
