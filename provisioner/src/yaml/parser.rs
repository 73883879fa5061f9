//! Parses YAML text into a tree of `Value`s.
//!
//! The tree is built from a YAML parser's events, because serde would turn `1.30` into 1.3 and stop at the first error.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, Tag};
use joinwright_model::InvalidValue;

use super::missing::reject_placeholder;
use super::problem::{Location, Problems};
use super::tree::{Content, ExpandedSize, MapEntry, Value};
use crate::limits::{MAX_EXPANDED_BYTES, MAX_EXPANDED_VALUES, MAX_NESTING_DEPTH};

/// The anchor id that the parser gives to a value without an anchor.
const NO_ANCHOR: usize = 0;

/// Another program's file may exceed `MAX_EXPANDED_VALUES`, if it has at least this many bytes for each value.
const FILE_BYTES_PER_ALLOWED_VALUE: usize = 8;

const EMPTY_COLLECTION_SIZE: ExpandedSize = ExpandedSize {
    values: 1,
    bytes: 0,
    depth: 1,
};

/// Parses one of joinwright's own files, which must have exactly one document.
///
/// Returns `None` after an error that leaves nothing to validate, such as a syntax error.
pub fn parse(text: &str, problems: &mut Problems) -> Option<Rc<Value>> {
    let builder = TreeBuilder {
        max_values: MAX_EXPANDED_VALUES,
        max_bytes: MAX_EXPANDED_BYTES,
        max_depth: MAX_NESTING_DEPTH,
        ..TreeBuilder::default()
    };
    let root = builder.build(text, problems)?.pop();
    if root.is_none() {
        problems.add_error(
            &Location::at_line(1),
            "the file is empty",
            "`joinwright init` writes a starter file.",
        );
    }
    root
}

/// Parses another program's file for `joinwright import`. Such a file may have several documents and custom tags.
///
/// Returns the documents, or none after an error that stops the parsing.
pub fn parse_third_party(text: &str, problems: &mut Problems) -> Vec<Rc<Value>> {
    parse_documents(text, MAX_NESTING_DEPTH, problems)
}

/// Like [`parse_third_party`], with another limit on how deeply lists and maps are nested.
pub fn parse_documents(text: &str, max_depth: usize, problems: &mut Problems) -> Vec<Rc<Value>> {
    // The limits grow with the file, so that they stop runaway aliases but not a large `kubectl get nodes -o yaml`.
    let builder = TreeBuilder {
        is_third_party: true,
        max_values: MAX_EXPANDED_VALUES.max(text.len() / FILE_BYTES_PER_ALLOWED_VALUE),
        max_bytes: MAX_EXPANDED_BYTES.max(text.len()),
        max_depth,
        ..TreeBuilder::default()
    };
    builder.build(text, problems).unwrap_or_default()
}

/// Builds the tree from the parser's events. A method that returns `Err` stops the parsing; errors that allow it to
/// continue go to `problems`.
#[derive(Default)]
struct TreeBuilder {
    /// The lists and maps around the current position, outermost first.
    open_collections: Vec<OpenCollection>,
    /// The finished values that have an anchor, by anchor id.
    anchors: HashMap<usize, Rc<Value>>,
    /// The size of all values so far.
    total_size: ExpandedSize,
    documents: Vec<Rc<Value>>,
    /// Whether to allow several documents, custom tags and the text `<missing>`, which in joinwright's own files is a
    /// placeholder that the user must replace.
    is_third_party: bool,
    max_values: usize,
    max_bytes: usize,
    max_depth: usize,
}

/// A list or map whose end has not been parsed yet.
struct OpenCollection {
    line: usize,
    anchor: usize,
    is_map: bool,
    /// The items of a list, or the alternating keys and values of a map.
    children: Vec<Child>,
}

struct Child {
    /// The line on which the value is used. For an alias, `value.line` is the line of the anchor instead.
    line: usize,
    value: Rc<Value>,
}

impl TreeBuilder {
    /// Returns the documents in `text`, or `None` after an error that stops the parsing.
    fn build(mut self, text: &str, problems: &mut Problems) -> Option<Vec<Rc<Value>>> {
        let options = granit_parser::options! { emit_comments: false };
        for parsed in Parser::new_from_str_with_options(text, options) {
            match parsed {
                Ok((event, span)) => {
                    let line = span.start.line();
                    let result = self.handle_event(event, line, problems);
                    problems.ok_or_report(&Location::at_line(line), result)?;
                }
                Err(error) => {
                    let line = error.marker().line();
                    let message = format!("this is not valid YAML: {}", error.info());
                    problems.add_error(&Location::at_line(line), message, syntax_advice(text, line));
                    return None;
                }
            }
        }
        Some(self.documents)
    }

    fn handle_event(&mut self, event: Event<'_>, line: usize, problems: &mut Problems) -> Result<(), InvalidValue> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let quoted = self.is_string_tag(tag.as_deref())? || style != ScalarStyle::Plain;
                self.add_scalar(text.into_owned(), quoted, line, anchor, problems)
            }
            Event::SequenceStart(_, anchor, ref tag) | Event::MappingStart(_, anchor, ref tag) => {
                // This call is only to reject an unsupported tag.
                self.is_string_tag(tag.as_deref())?;
                self.count_against_limits(EMPTY_COLLECTION_SIZE)?;
                self.open_collections.push(OpenCollection {
                    line,
                    anchor,
                    is_map: matches!(event, Event::MappingStart(..)),
                    children: Vec::new(),
                });
                Ok(())
            }
            Event::SequenceEnd | Event::MappingEnd => self.close_collection(problems),
            Event::Alias(anchor) => self.add_alias(anchor, line),
            _ => Ok(()),
        }
    }

    /// Whether the tag makes its value a string. Returns an error for a tag that is not supported.
    fn is_string_tag(&self, tag: Option<&Tag>) -> Result<bool, InvalidValue> {
        let Some(tag) = tag else { return Ok(false) };
        match tag.core_suffix() {
            Some("map" | "seq" | "int" | "float" | "bool" | "null") => Ok(false),
            Some("str") => Ok(true),
            _ if self.is_third_party => Ok(true),
            _ => Err(InvalidValue::new(
                format!("the tag {} is not supported", tag.original()),
                "Remove the tag, and write the value itself.",
            )),
        }
    }

    fn add_scalar(
        &mut self,
        text: String,
        quoted: bool,
        line: usize,
        anchor: usize,
        problems: &mut Problems,
    ) -> Result<(), InvalidValue> {
        let size = ExpandedSize {
            values: 1,
            bytes: text.len(),
            depth: 0,
        };
        self.count_against_limits(size)?;

        // `read_scalar` rejects the placeholder `<missing>` too, but only in typed fields. The user's kubeadm settings
        // never reach that function, so the placeholder is also rejected here.
        if !self.is_third_party
            && let Err(invalid) = reject_placeholder(&text)
        {
            let location = Location {
                line,
                value: Some(text.clone()),
                ..self.current_location()
            };
            problems.add_invalid(&location, invalid);
        }

        let content = Content::Scalar { text, quoted };
        self.add_value(Rc::new(Value { line, content, size }), line, anchor)
    }

    fn add_alias(&mut self, anchor: usize, line: usize) -> Result<(), InvalidValue> {
        let Some(value) = self.anchors.get(&anchor).cloned() else {
            return Err(InvalidValue::new(
                "this alias refers to a list or map that contains it",
                "Move the alias out of the list or map that has its anchor.",
            ));
        };
        self.count_against_limits(value.size)?;
        self.add_value(value, line, NO_ANCHOR)
    }

    /// Adds `size` to the total, and returns an error if the file is then too large or too deeply nested.
    fn count_against_limits(&mut self, size: ExpandedSize) -> Result<(), InvalidValue> {
        self.total_size.values += size.values;
        self.total_size.bytes += size.bytes;

        if self.open_collections.len() + size.depth > self.max_depth {
            return Err(InvalidValue::new(
                format!("the nesting exceeds the limit of {} levels", self.max_depth),
                "Use fewer nested lists and maps.",
            ));
        }
        if self.total_size.values > self.max_values || self.total_size.bytes > self.max_bytes {
            let limit = format!("{} values or {} MiB", self.max_values, self.max_bytes >> 20);
            return Err(InvalidValue::new(
                format!("with its aliases expanded, the file exceeds the limit of {limit}"),
                "Look for aliases that repeat other aliases.",
            ));
        }
        Ok(())
    }

    /// Adds a finished value to the innermost open list or map, or as a document if none is open.
    fn add_value(&mut self, value: Rc<Value>, line: usize, anchor: usize) -> Result<(), InvalidValue> {
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, value.clone());
        }
        if let Some(parent) = self.open_collections.last_mut() {
            parent.children.push(Child { line, value });
            return Ok(());
        }

        // An empty document is ignored.
        if value.is_null() {
            return Ok(());
        }
        if !self.documents.is_empty() && !self.is_third_party {
            return Err(InvalidValue::new(
                "a second YAML document begins here",
                "Keep one cluster in one document.",
            ));
        }
        self.documents.push(value);
        Ok(())
    }

    /// Finishes the innermost open list or map.
    fn close_collection(&mut self, problems: &mut Problems) -> Result<(), InvalidValue> {
        let Some(collection) = self.open_collections.pop() else {
            return Ok(());
        };

        let mut size = EMPTY_COLLECTION_SIZE;
        for child in &collection.children {
            size.values += child.value.size.values;
            size.bytes += child.value.size.bytes;
            size.depth = size.depth.max(child.value.size.depth + 1);
        }

        let content = if collection.is_map {
            Content::Map(self.map_entries(&collection.children, problems))
        } else {
            Content::List(collection.children.into_iter().map(|child| child.value).collect())
        };
        let line = collection.line;
        self.add_value(Rc::new(Value { line, content, size }), line, collection.anchor)
    }

    /// Returns the location of the value that is being built.
    fn current_location(&self) -> Location {
        let mut location = Location::default();
        for collection in &self.open_collections {
            location = match collection.children.last() {
                // In a map, the last child is the key of the value that is being built.
                Some(key) if collection.is_map => location.child(key.value.text().unwrap_or("?"), key.line, None),
                _ => location.item(collection.children.len(), collection.line, None),
            };
        }
        location
    }

    /// Pairs up a map's keys and values, reports invalid and duplicate keys, and resolves the merge key (`<<`).
    ///
    /// The map's own keys override merged keys, and an earlier merged map overrides a later one.
    fn map_entries(&self, children: &[Child], problems: &mut Problems) -> Vec<MapEntry> {
        let mut entries = Vec::new();
        let mut merged_entries = Vec::new();
        let mut line_by_key = HashMap::new();

        for [key, Child { value, .. }] in children.as_chunks().0 {
            let Some(key_text) = key.value.text() else {
                let location = Location {
                    line: key.line,
                    ..self.current_location()
                };
                problems.add_error(
                    &location,
                    "a list or map is used as a key",
                    "Quote the value. If it is a {{ placeholder }}, fill it in first.",
                );
                continue;
            };

            let location = || self.current_location().child(key_text, key.line, value.text());
            if let Some(first_line) = line_by_key.get(key_text) {
                let message = format!("duplicate key: it is also set on line {first_line}");
                problems.add_error(&location(), message, "Keep one of the two.");
                continue;
            }
            line_by_key.insert(key_text, key.line);

            if key.value.is_merge_key() {
                merged_entries.extend(entries_to_merge(value, location, problems));
            } else {
                entries.push(MapEntry {
                    key: key_text.into(),
                    line: key.line,
                    value: value.clone(),
                });
            }
        }

        let mut seen_keys: HashSet<Rc<str>> = entries.iter().map(|entry| entry.key.clone()).collect();
        for entry in merged_entries {
            if seen_keys.insert(entry.key.clone()) {
                entries.push(entry);
            }
        }
        entries
    }
}

/// Returns the entries in the value of a merge key, which must be a map or a list of maps.
fn entries_to_merge(value: &Rc<Value>, location: impl Fn() -> Location, problems: &mut Problems) -> Vec<MapEntry> {
    let maps = match &value.content {
        Content::List(items) => items,
        _ => std::slice::from_ref(value),
    };

    let mut entries = Vec::new();
    for map in maps {
        match &map.content {
            Content::Map(map_entries) => entries.extend_from_slice(map_entries),
            _ => problems.add_error(
                &location(),
                "only maps can be merged",
                "Write `<<: *anchor`, with the anchor on a map.",
            ),
        }
    }
    entries
}

/// Returns advice for a syntax error, based on the mistakes that are common in pasted text.
fn syntax_advice(text: &str, line_number: usize) -> &'static str {
    const NO_BREAK_SPACE: char = '\u{a0}';
    let line_at = |number: usize| text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
    let line = line_at(line_number);
    let previous_line = line_at(line_number.saturating_sub(1));

    if line.starts_with("```") {
        "Remove the lines with ```, which are Markdown."
    } else if line.contains('\t') {
        "Use spaces in place of tabs."
    } else if line.contains(NO_BREAK_SPACE) {
        "Replace the no-break spaces on this line with plain ones."
    } else if previous_line.contains(NO_BREAK_SPACE) {
        // The parser notices a no-break space after a colon only on the next line.
        "Replace the no-break spaces on the line before with plain ones."
    } else if text.starts_with("//") || previous_line.trim_start().starts_with("//") {
        "Remove the // comments."
    } else {
        "Check the indentation, quotes and brackets on this line and the one before."
    }
}
