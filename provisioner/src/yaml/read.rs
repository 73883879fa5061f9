//! Converts values in the YAML tree to Rust types, and reports every value that does not fit.
//!
//! Each type also provides its JSON Schema, so that the schema and the reader cannot drift apart.

use std::rc::Rc;

use joinwright_model::InvalidValue;
use serde_json::{Value as Json, json};

use super::missing::reject_placeholder;
use super::problem::{Located, Location, Problems};
use super::scalar::parse_bool;
use super::tree::{Content, MapEntry, Value};

/// A type that can be read from a YAML value.
pub trait FromYaml: Sized {
    /// Reads `value`, which is at `location`. Returns `None` only after adding an error to `problems`.
    fn from_yaml(value: &Rc<Value>, location: &Location, problems: &mut Problems) -> Option<Self>;

    /// Returns the JSON Schema of the values that `from_yaml` accepts.
    fn schema() -> Json;
}

/// The value of an optional key.
#[derive(Debug, Default)]
pub enum Field<T> {
    /// The key is not set, or has no value.
    #[default]
    Absent,
    /// The key is set, but its value could not be read. The error has been reported. Do not treat this as absent.
    Invalid,
    Valid(Located<T>),
}

/// The value of a required key. It is the same type as `Field`, but the `sections!` macro, which declares the
/// cluster file's structs, recognises the name and reports an error if the key is absent.
pub type Required<T> = Field<T>;

impl<T> Field<T> {
    /// Returns the value, if it is valid.
    pub fn get(&self) -> Option<&T> {
        self.located().map(|located| &located.value)
    }

    /// Returns the value with its location, if it is valid.
    pub fn located(&self) -> Option<&Located<T>> {
        match self {
            Self::Valid(located) => Some(located),
            Self::Absent | Self::Invalid => None,
        }
    }

    /// Returns the location of the value, if it is valid.
    pub fn location(&self) -> Option<&Location> {
        self.located().map(|located| &located.location)
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self, Self::Invalid)
    }

    /// Whether the key has a value, valid or not.
    pub fn is_set(&self) -> bool {
        !self.is_absent()
    }
}

impl<T: FromYaml> Field<T> {
    /// Reads the value of a key. A key with nothing after the colon counts as absent.
    pub fn read(value: &Rc<Value>, location: Location, problems: &mut Problems) -> Self {
        if value.is_null() {
            return Self::Absent;
        }
        match T::from_yaml(value, &location, problems) {
            Some(value) => Self::Valid(Located { value, location }),
            None => Self::Invalid,
        }
    }
}

impl Field<bool> {
    /// Whether the key is set to true.
    pub fn is_true(&self) -> bool {
        self.get() == Some(&true)
    }
}

impl<T> Field<List<T>> {
    /// Returns the valid items of the list.
    pub fn items(&self) -> &[Located<T>] {
        self.get().map_or(&[], |list| &list.items)
    }

    /// Returns the list, if it is set and all of its items are valid.
    pub fn fully_valid_list(&self) -> Option<&Located<List<T>>> {
        self.located().filter(|list| list.all_items_valid)
    }
}

impl<T> Field<Map<T>> {
    /// Returns the valid entries of the map.
    pub fn entries(&self) -> &[(String, Located<T>)] {
        self.get().map_or(&[], |map| &map.0)
    }
}

/// Returns the entries of `value`, or reports that it is not a map. The `<missing>` placeholder that
/// `joinwright import` writes gets an error of its own.
pub(super) fn expect_map<'a>(value: &'a Value, location: &Location, problems: &mut Problems) -> Option<&'a [MapEntry]> {
    if let Content::Map(entries) = &value.content {
        return Some(entries);
    }
    if let Some(text) = value.text() {
        problems.ok_or_report(location, reject_placeholder(text))?;
    }
    problems.add_error(
        location,
        format!("expected a map, found {}", value.type_name()),
        "Write `key: value` lines under it, indented, with a space after each colon.",
    );
    None
}

/// Reads a scalar with `parse`. Reports an error if the value is not a scalar or `parse` fails. The `<missing>`
/// placeholder that `joinwright import` writes is an error too.
pub fn read_scalar<T>(
    value: &Value,
    location: &Location,
    problems: &mut Problems,
    parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
) -> Option<T> {
    let Some(text) = value.text() else {
        problems.add_error(
            location,
            format!("expected a single value, found {}", value.type_name()),
            "Write one value after the colon. Quote it if it starts with a bracket or contains `: `.",
        );
        return None;
    };
    problems.ok_or_report(location, reject_placeholder(text))?;
    problems.ok_or_report(location, parse(text))
}

/// Implements `FromYaml` for types that are written as a scalar. Each line is `Type: parse_function => JSON Schema;`.
macro_rules! impl_scalars {
    ($($name:ty: $parse:expr => $schema:tt;)+) => {$(
        impl $crate::yaml::FromYaml for $name {
            fn from_yaml(
                value: &std::rc::Rc<$crate::yaml::Value>,
                location: &$crate::yaml::Location,
                problems: &mut $crate::yaml::Problems,
            ) -> Option<Self> {
                $crate::yaml::read_scalar(value, location, problems, $parse)
            }

            fn schema() -> serde_json::Value {
                serde_json::json!($schema)
            }
        }
    )+};
}
pub(crate) use impl_scalars;

impl FromYaml for bool {
    fn from_yaml(value: &Rc<Value>, location: &Location, problems: &mut Problems) -> Option<Self> {
        read_scalar(value, location, problems, |text| {
            parse_bool(text)
                .ok_or_else(|| InvalidValue::new("this is neither true nor false", "Write `true` or `false`."))
        })
    }

    fn schema() -> Json {
        json!({"type": "boolean"})
    }
}

/// Any scalar except null, exactly as written.
#[derive(Debug, Clone)]
pub struct Text(String);

impl Text {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromYaml for Text {
    fn from_yaml(value: &Rc<Value>, location: &Location, problems: &mut Problems) -> Option<Self> {
        if value.is_null() {
            let advice = "Give a value, or remove the key. For an empty string, write \"\".";
            problems.add_error(location, "the value is missing", advice);
            return None;
        }
        read_scalar(value, location, problems, |text| Ok(Self(text.to_owned())))
    }

    fn schema() -> Json {
        json!({"type": ["string", "number", "boolean"]})
    }
}

/// A list. A value that is not a list is read as a list of that one item.
#[derive(Debug)]
pub struct List<T> {
    /// The items that are valid.
    pub items: Vec<Located<T>>,
    /// False if an item was invalid, and so is missing from `items`.
    pub all_items_valid: bool,
}

impl<T> List<T> {
    /// Whether the list was written as `[]`, as opposed to having only invalid items.
    pub fn is_empty_in_file(&self) -> bool {
        self.all_items_valid && self.items.is_empty()
    }
}

impl<T: Clone> List<T> {
    /// Returns the valid items without their locations.
    pub fn values(&self) -> Vec<T> {
        self.items.iter().map(|item| item.value.clone()).collect()
    }
}

impl<T: FromYaml> FromYaml for List<T> {
    fn from_yaml(value: &Rc<Value>, location: &Location, problems: &mut Problems) -> Option<Self> {
        let Content::List(yaml_items) = &value.content else {
            let only_item = Located {
                value: T::from_yaml(value, location, problems)?,
                location: location.clone(),
            };
            return Some(Self {
                items: vec![only_item],
                all_items_valid: true,
            });
        };

        let mut items = Vec::new();
        for (index, item) in yaml_items.iter().enumerate() {
            let location = location.item(index, item.line, item.text());
            if let Some(value) = T::from_yaml(item, &location, problems) {
                items.push(Located { value, location });
            }
        }
        Some(Self {
            all_items_valid: items.len() == yaml_items.len(),
            items,
        })
    }

    fn schema() -> Json {
        json!({"anyOf": [{"type": "array", "items": T::schema()}, T::schema()]})
    }
}

/// A map whose keys the user chooses, such as a node's labels. It has only the entries whose values are valid.
#[derive(Debug)]
pub struct Map<T>(pub Vec<(String, Located<T>)>);

impl<T: FromYaml> FromYaml for Map<T> {
    fn from_yaml(value: &Rc<Value>, location: &Location, problems: &mut Problems) -> Option<Self> {
        let mut entries = Vec::new();
        for entry in expect_map(value, location, problems)? {
            let location = entry.location(location);
            if let Some(value) = T::from_yaml(&entry.value, &location, problems) {
                entries.push((entry.key.to_string(), Located { value, location }));
            }
        }
        Some(Self(entries))
    }

    fn schema() -> Json {
        json!({"type": "object", "additionalProperties": T::schema()})
    }
}

/// A setting with two forms: a short one that is a scalar, and a long one that is a map.
#[derive(Debug)]
pub enum ShortOrLong<Short, Long> {
    Short(Short),
    Long(Long),
}

impl<Short: FromYaml, Long: FromYaml> FromYaml for ShortOrLong<Short, Long> {
    fn from_yaml(value: &Rc<Value>, location: &Location, problems: &mut Problems) -> Option<Self> {
        match value.content {
            Content::Map(_) => Long::from_yaml(value, location, problems).map(Self::Long),
            _ => Short::from_yaml(value, location, problems).map(Self::Short),
        }
    }

    fn schema() -> Json {
        json!({"anyOf": [Short::schema(), Long::schema()]})
    }
}

/// A map that is kept as YAML, because it is the configuration of another program, such as the kubelet.
#[derive(Debug)]
pub struct RawMap {
    pub entries: Vec<MapEntry>,
}

impl FromYaml for RawMap {
    fn from_yaml(value: &Rc<Value>, location: &Location, problems: &mut Problems) -> Option<Self> {
        let entries = expect_map(value, location, problems)?.to_vec();
        Some(Self { entries })
    }

    fn schema() -> Json {
        json!({"type": "object"})
    }
}
