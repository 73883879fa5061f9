//! Flattens another program's YAML file into a list of scalar values, each with its path and line number.

use std::collections::HashMap;

use granit_parser::{Event, Parser};

use crate::join;
use crate::text_file::{LocatedText, TextFile};

const MAX_DEPTH: usize = 64;

/// The scalar values of a YAML document.
#[derive(Default)]
pub struct FlatYaml {
    /// Each value with its path, such as `spec.containers.0.image`, in the order of the file.
    pub scalars: Vec<(String, LocatedText)>,
}

impl FlatYaml {
    /// Parses the first document in the file. An error gives the line number, and never quotes the file.
    pub fn parse(file: &TextFile) -> Result<Self, String> {
        let mut flattener = Flattener::default();
        let mut scalars_by_anchor = HashMap::new();

        let byte_order_mark = '\u{feff}';
        for parsed in Parser::new_from_str(file.text.trim_start_matches(byte_order_mark)) {
            let (event, span) =
                parsed.map_err(|error| format!("{} is not valid YAML", file.location(error.marker().line())))?;
            let location = file.location(span.start.line());
            match event {
                Event::Scalar(text, _, anchor, _) => {
                    flattener.add_scalar(LocatedText::new(text.as_ref(), &location));
                    scalars_by_anchor.insert(anchor, text.into_owned());
                }
                Event::Alias(anchor) => match scalars_by_anchor.get(&anchor) {
                    Some(text) => flattener.add_scalar(LocatedText::new(text, &location)),
                    None => {
                        return Err(format!(
                            "{location} is an alias of a list or a map, which is not supported"
                        ));
                    }
                },
                Event::SequenceStart(..) | Event::MappingStart(..) if flattener.open_collections.len() == MAX_DEPTH => {
                    return Err(format!("{location} is nested too deeply"));
                }
                Event::SequenceStart(..) => flattener.open_collections.push(OpenCollection::List { index: 0 }),
                Event::MappingStart(..) => flattener.open_collections.push(OpenCollection::Map { key: None }),
                Event::SequenceEnd | Event::MappingEnd => {
                    flattener.open_collections.pop();
                    flattener.finish_value();
                }
                Event::DocumentEnd => break,
                _ => {}
            }
        }
        Ok(flattener.output)
    }

    /// Returns the value at `path`. If a key is repeated, the last value wins.
    pub fn get(&self, path: &str) -> Option<&LocatedText> {
        let (_, value) = self.scalars.iter().rfind(|(scalar_path, _)| scalar_path == path)?;
        Some(value)
    }

    /// Returns the text of `field` in the map at `map_path`.
    pub fn field_text(&self, map_path: &str, field: &str) -> Option<String> {
        self.get(&format!("{map_path}.{field}")).map(|value| value.text.clone())
    }

    /// Returns the items of a list that have `field`, each as the item's path and the field's value.
    ///
    /// An empty `field` selects the items that are scalars.
    pub fn list_items_with_field(&self, list_path: &str, field: &str) -> Vec<(String, &LocatedText)> {
        let prefix = format!("{list_path}.");
        let mut items = Vec::new();
        for (path, value) in &self.scalars {
            let Some(path_in_list) = path.strip_prefix(&prefix) else {
                continue;
            };
            let (index, path_in_item) = path_in_list.split_once('.').unwrap_or((path_in_list, ""));
            if path_in_item == field {
                items.push((format!("{prefix}{index}"), value));
            }
        }
        items
    }

    /// Returns the items of a list that are scalars.
    pub fn list_scalars(&self, list_path: &str) -> Vec<&LocatedText> {
        let no_field = "";
        let items = self.list_items_with_field(list_path, no_field);
        items.into_iter().map(|(_, value)| value).collect()
    }

    /// Returns the path of the first item in a list whose `name` field has this value.
    pub fn find_named_item(&self, list_path: &str, name: &str) -> Option<String> {
        let items = self.list_items_with_field(list_path, "name");
        let (item_path, _) = items.into_iter().find(|(_, item_name)| item_name.text == name)?;
        Some(item_path)
    }
}

/// A list or a map that the parser is inside, with the position of the value that comes next.
enum OpenCollection {
    List {
        index: usize,
    },
    /// The key is `None` if the next scalar is a key and not a value.
    Map {
        key: Option<String>,
    },
}

/// Tracks the parser's position in the document, and records each value under its path.
#[derive(Default)]
struct Flattener {
    /// The outermost collection comes first.
    open_collections: Vec<OpenCollection>,
    output: FlatYaml,
}

impl Flattener {
    fn add_scalar(&mut self, scalar: LocatedText) {
        if let Some(OpenCollection::Map { key }) = self.open_collections.last_mut()
            && key.is_none()
        {
            *key = Some(scalar.text);
            return;
        }
        self.output.scalars.push((self.current_path(), scalar));
        self.finish_value();
    }

    /// Moves on to the next item of the current list, or to the next key of the current map.
    fn finish_value(&mut self) {
        match self.open_collections.last_mut() {
            Some(OpenCollection::List { index }) => *index += 1,
            Some(OpenCollection::Map { key }) => *key = None,
            None => {}
        }
    }

    fn current_path(&self) -> String {
        let segments = self.open_collections.iter().map(|collection| match collection {
            OpenCollection::List { index } => index.to_string(),
            OpenCollection::Map { key } => key.clone().unwrap_or_default(),
        });
        join(segments, ".")
    }
}
