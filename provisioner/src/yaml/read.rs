//! Located values to typed ones. Each type also gives its JSON Schema, so the two cannot drift apart.

use std::rc::Rc;

use joinwright_model::Invalid;
use serde_json::{Value as Json, json};

use super::{At, Content, Place, Problems, Value, missing};

pub trait Read: Sized {
    /// `None` only after noting an error.
    fn read(value: &Rc<Value>, place: &Place, problems: &mut Problems) -> Option<Self>;
    fn schema() -> Json;
}

/// An optional key. `Broken` has had its error, and must not be taken for absent.
#[derive(Debug, Default)]
pub enum Field<T> {
    #[default]
    Absent,
    Broken,
    Given(At<T>),
}

/// A key that must be there.
pub type Required<T> = Field<T>;

impl<T> Field<T> {
    pub fn at(&self) -> Option<&At<T>> {
        if let Self::Given(given) = self {
            Some(given)
        } else {
            None
        }
    }

    pub fn get(&self) -> Option<&T> {
        self.at().map(|given| &given.value)
    }

    pub fn place(&self) -> Option<&Place> {
        self.at().map(|given| &given.place)
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }
}

impl<T: Read> Field<T> {
    /// A key with nothing after it counts as left out.
    pub fn read(value: &Rc<Value>, place: Place, problems: &mut Problems) -> Self {
        if value.is_null() {
            return Self::Absent;
        }
        T::read(value, &place, problems).map_or(Self::Broken, |value| Self::Given(At { value, place }))
    }
}

fn wrong_shape<T>(wanted: &str, value: &Value, place: &Place, problems: &mut Problems) -> Option<T> {
    problems.accept(place, value.text().map_or(Ok(()), missing::refuse))?;
    let advice = match wanted {
        "a map" => "Write `key: value` lines under it, indented, with a space after each colon.",
        _ => "Write one value after the colon. Quote it if it starts with a bracket or holds `: `.",
    };
    problems.error(place, format!("expected {wanted}, found {}", value.describe()), advice);
    None
}

pub fn read_text<T>(
    value: &Value,
    place: &Place,
    problems: &mut Problems,
    parse: impl FnOnce(&str) -> Result<T, Invalid>,
) -> Option<T> {
    match value.text() {
        Some(text) => problems.accept(place, missing::refuse(text).and_then(|()| parse(text))),
        None => wrong_shape("a single value", value, place, problems),
    }
}

/// Implements `Read` for types that are typed as one value: `Type: parser => schema`.
macro_rules! text_values {
    ($($name:ty: $parse:expr => $schema:tt;)+) => {$(
        impl $crate::yaml::Read for $name {
            fn read(
                value: &std::rc::Rc<$crate::yaml::Value>,
                place: &$crate::yaml::Place,
                problems: &mut $crate::yaml::Problems,
            ) -> Option<Self> {
                $crate::yaml::read_text(value, place, problems, $parse)
            }

            fn schema() -> serde_json::Value {
                serde_json::json!($schema)
            }
        }
    )+};
}
pub(crate) use text_values;

/// Any single value, as typed.
#[derive(Debug, Clone)]
pub struct Text(pub String);

impl Read for Text {
    fn read(value: &Rc<Value>, place: &Place, problems: &mut Problems) -> Option<Self> {
        let missing = Invalid::new(
            "the value is missing",
            "Give one, or remove the key. Empty text is \"\".",
        );
        read_text(value, place, problems, |text| {
            if value.is_null() {
                Err(missing)
            } else {
                Ok(Self(text.to_owned()))
            }
        })
    }

    fn schema() -> Json {
        serde_json::json!({"type": ["string", "number", "boolean"]})
    }
}

text_values! {
    bool: |text| match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(Invalid::new("this is neither true nor false", "Write `true` or `false`.")),
    } => {"type": "boolean"};
}

/// A list, or its one item alone.
#[derive(Debug)]
pub struct List<T> {
    pub items: Vec<At<T>>,
    /// False if an item had an error and is missing.
    pub whole: bool,
}

impl<T: Read> Read for List<T> {
    fn read(value: &Rc<Value>, place: &Place, problems: &mut Problems) -> Option<Self> {
        let Content::List(values) = &value.content else {
            let value = T::read(value, place, problems)?;
            return Some(Self {
                items: vec![At {
                    value,
                    place: place.clone(),
                }],
                whole: true,
            });
        };
        let mut items = Vec::new();
        for (index, item) in values.iter().enumerate() {
            let place = place.item(index, item.line, item.text());
            items.extend(T::read(item, &place, problems).map(|value| At { value, place }));
        }
        Some(Self {
            whole: items.len() == values.len(),
            items,
        })
    }

    fn schema() -> Json {
        json!({"anyOf": [{"type": "array", "items": T::schema()}, T::schema()]})
    }
}

impl<T: Clone> List<T> {
    pub fn values(&self) -> Vec<T> {
        self.items.iter().map(|item| item.value.clone()).collect()
    }
}

impl<T> Field<List<T>> {
    pub fn items(&self) -> &[At<T>] {
        self.get().map_or(&[], |list| &list.items)
    }
}

/// A map whose keys are the user's.
#[derive(Debug)]
pub struct Map<T>(pub Vec<(String, At<T>)>);

impl<T: Read> Read for Map<T> {
    fn read(value: &Rc<Value>, place: &Place, problems: &mut Problems) -> Option<Self> {
        let Content::Map(entries) = &value.content else {
            return wrong_shape("a map", value, place, problems);
        };
        let entries = entries.iter().filter_map(|entry| {
            let place = entry.place(place);
            Some((
                entry.key.to_string(),
                At {
                    value: T::read(&entry.value, &place, problems)?,
                    place,
                },
            ))
        });
        Some(Self(entries.collect()))
    }

    fn schema() -> Json {
        json!({"type": "object", "additionalProperties": T::schema()})
    }
}

impl<T> Field<Map<T>> {
    pub fn entries(&self) -> &[(String, At<T>)] {
        self.get().map_or(&[], |map| &map.0)
    }
}

/// A short form as one value, or a long form as a map.
#[derive(Debug)]
pub enum Either<Short, Long> {
    Short(Short),
    Long(Long),
}

impl<Short: Read, Long: Read> Read for Either<Short, Long> {
    fn read(value: &Rc<Value>, place: &Place, problems: &mut Problems) -> Option<Self> {
        match value.content {
            Content::Map(_) => Long::read(value, place, problems).map(Self::Long),
            _ => Short::read(value, place, problems).map(Self::Short),
        }
    }

    fn schema() -> Json {
        json!({"anyOf": [Short::schema(), Long::schema()]})
    }
}

/// A map whose keys belong to another program.
#[derive(Debug)]
pub struct FreeForm(pub Rc<Value>);

impl Read for FreeForm {
    fn read(value: &Rc<Value>, place: &Place, problems: &mut Problems) -> Option<Self> {
        match value.content {
            Content::Map(_) => Some(Self(value.clone())),
            _ => wrong_shape("a map", value, place, problems),
        }
    }

    fn schema() -> Json {
        json!({"type": "object"})
    }
}

/// One key of a section.
pub struct Key {
    pub name: &'static str,
    pub required: bool,
    pub description: &'static str,
    pub schema: fn() -> Json,
}

/// Keys that only hold anchors for use elsewhere.
const SPARE_PREFIX: &str = "x-";

/// Hands each known key's value to `set`, and reports unknown and missing keys.
pub fn read_section(
    keys: &[Key],
    value: &Value,
    place: &Place,
    problems: &mut Problems,
    mut set: impl FnMut(&str, &Rc<Value>, Place, &mut Problems),
) -> Option<()> {
    let Content::Map(entries) = &value.content else {
        return wrong_shape("a map", value, place, problems);
    };
    let names: Vec<_> = keys.iter().map(|key| key.name).collect();
    let mut misspelt = Vec::new();
    for entry in entries {
        if names.contains(&&*entry.key) {
            set(&entry.key, &entry.value, entry.place(place), problems);
        } else if !(place.key.is_empty() && entry.key.starts_with(SPARE_PREFIX)) {
            misspelt.extend(joinwright_model::closest(&entry.key, &names));
            problems.invalid(&entry.place(place), Invalid::unknown("key", &entry.key, &names));
        }
    }
    for key in keys.iter().filter(|key| key.required && !misspelt.contains(&key.name)) {
        if !entries
            .iter()
            .any(|entry| *entry.key == *key.name && !entry.value.is_null())
        {
            let advice = format!("Add `{}`. {}", key.name, key.description.trim());
            problems.error(&place.child(key.name, place.line, None), "this key is required", advice);
        }
    }
    Some(())
}

pub fn section_schema(keys: &[Key]) -> Json {
    let property = |key: &Key| {
        let mut schema = if key.required {
            (key.schema)()
        } else {
            json!({"anyOf": [(key.schema)(), {"type": "null"}]})
        };
        schema["description"] = key.description.trim().into();
        (key.name.to_owned(), schema)
    };
    json!({
        "type": "object",
        "properties": keys.iter().map(property).collect::<serde_json::Map<_, _>>(),
        "required": keys.iter().filter(|key| key.required).map(|key| key.name).collect::<Vec<_>>(),
        "additionalProperties": false,
    })
}

/// Declares maps with fixed keys. A key's doc comment is its description in the schema and in errors.
macro_rules! section {
    ($($name:ident { $($(#[doc = $doc:literal])+ $key:literal $field:ident: $need:ident<$type:ty>,)+ })+) => {$(
        #[derive(Debug, Default)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $field: $need<$type>,)+
        }

        impl $name {
            const KEYS: &[$crate::yaml::Key] = &[$($crate::yaml::Key {
                name: $key,
                required: matches!(stringify!($need).as_bytes(), b"Required"),
                description: concat!($($doc),+),
                schema: <$type as $crate::yaml::Read>::schema,
            }),+];
        }

        impl $crate::yaml::Read for $name {
            fn read(
                value: &std::rc::Rc<$crate::yaml::Value>,
                place: &$crate::yaml::Place,
                problems: &mut $crate::yaml::Problems,
            ) -> Option<Self> {
                let mut section = Self::default();
                $crate::yaml::read_section(Self::KEYS, value, place, problems, |key, value, place, problems| match key {
                    $($key => section.$field = $need::read(value, place, problems),)+
                    _ => {}
                })?;
                Some(section)
            }

            fn schema() -> serde_json::Value {
                $crate::yaml::section_schema(Self::KEYS)
            }
        }
    )+};
}
pub(crate) use section;
