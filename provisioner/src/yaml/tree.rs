//! YAML to a tree that keeps each value's line and its text as typed.
//!
//! serde would turn `1.30` into 1.3 and stop at the first error, so this works on the parser's events.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, Tag};
use joinwright_model::Invalid;

use super::{Place, Problems, missing};
use crate::limits::{DEEPEST_NESTING, MOST_EXPANDED_BYTES, MOST_VALUES};

#[derive(Debug)]
pub struct Value {
    pub line: usize,
    pub content: Content,
    size: Size,
}

#[derive(Debug)]
pub enum Content {
    /// `quoted` is true of anything that YAML makes a string whatever it spells.
    Text {
        text: String,
        quoted: bool,
    },
    List(Vec<Rc<Value>>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub line: usize,
    pub value: Rc<Value>,
}

/// What a value amounts to with its aliases expanded.
#[derive(Debug, Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        if let Content::Text { text, .. } = &self.content {
            Some(text)
        } else {
            None
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Text { text, quoted: false } if ["", "~", "null", "Null", "NULL"].contains(&&**text))
    }

    pub fn describe(&self) -> &'static str {
        match self.content {
            _ if self.is_null() => "nothing",
            Content::Text { .. } => "a single value",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        }
    }

    fn is_merge_key(&self) -> bool {
        matches!(&self.content, Content::Text { text, quoted: false } if text == "<<")
    }
}

impl Entry {
    pub fn place(&self, parent: &Place) -> Place {
        parent.child(&self.key, self.line, self.value.text())
    }
}

/// A list or map whose end is still to come.
struct Open {
    line: usize,
    anchor: usize,
    is_map: bool,
    /// Each with the line on which it is used, which for an alias is not its own.
    children: Vec<(usize, Rc<Value>)>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Rc<Value>>,
    total: Size,
    documents: Vec<Rc<Value>>,
    /// Another program's file may have several documents, and tags of its own.
    is_foreign: bool,
    max_values: usize,
    max_bytes: usize,
}

/// `None` after an error that leaves nothing to validate.
pub fn parse(text: &str, problems: &mut Problems) -> Option<Rc<Value>> {
    let builder = Builder {
        max_values: MOST_VALUES,
        max_bytes: MOST_EXPANDED_BYTES,
        ..Builder::default()
    };
    let root = build(builder, text, problems)?.pop();
    if root.is_none() {
        problems.error(
            &Place::line(1),
            "the file is empty",
            "`joinwright init` writes a starter file.",
        );
    }
    root
}

pub fn parse_foreign(text: &str, problems: &mut Problems) -> Vec<Rc<Value>> {
    // The limits grow with the file, so that they stop aliases and not a long list of Nodes.
    let builder = Builder {
        is_foreign: true,
        max_values: MOST_VALUES.max(text.len() / 8),
        max_bytes: MOST_EXPANDED_BYTES.max(text.len()),
        ..Builder::default()
    };
    build(builder, text, problems).unwrap_or_default()
}

fn build(mut builder: Builder, text: &str, problems: &mut Problems) -> Option<Vec<Rc<Value>>> {
    for next in Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false }) {
        let (line, outcome) = match next {
            Ok((event, span)) => (span.start.line(), builder.take(event, span.start.line(), problems)),
            Err(error) => {
                let line = error.marker().line();
                (
                    line,
                    Err(Invalid::new(
                        format!("this is not valid YAML: {}", error.info()),
                        syntax_advice(text, line),
                    )),
                )
            }
        };
        problems.accept(&Place::line(line), outcome)?;
    }
    Some(builder.documents)
}

fn syntax_advice(text: &str, line: usize) -> &'static str {
    let line_at = |number: usize| text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
    // A no-break space after a colon is noticed only on the next line.
    let previous = line_at(line.saturating_sub(1));
    match line_at(line) {
        line if line.starts_with("```") => "Remove the lines with ```, which are Markdown.",
        line if line.contains('\t') => "Use spaces in place of tabs.",
        line if line.contains('\u{a0}') => "Replace the no-break spaces on this line with plain ones.",
        _ if previous.contains('\u{a0}') => "Replace the no-break spaces on the line before with plain ones.",
        _ if text.starts_with("//") || previous.trim_start().starts_with("//") => "Remove the // comments.",
        _ => "Check the indentation, quotes and brackets on this line and the one before.",
    }
}

impl Builder {
    /// Whether the tag makes its value a string.
    fn is_string_tag(&self, tag: Option<&Tag>) -> Result<bool, Invalid> {
        match tag.map(|tag| (tag.core_suffix(), tag)) {
            None | Some((Some("map" | "seq" | "int" | "float" | "bool" | "null"), _)) => Ok(false),
            Some((Some("str"), _)) => Ok(true),
            Some(_) if self.is_foreign => Ok(true),
            Some((_, tag)) => Err(Invalid::new(
                format!("the tag {} is not supported", tag.original()),
                "Write the value itself.",
            )),
        }
    }

    fn take(&mut self, event: Event<'_>, line: usize, problems: &mut Problems) -> Result<(), Invalid> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let quoted = self.is_string_tag(tag.as_deref())? || style != ScalarStyle::Plain;
                let size = Size {
                    values: 1,
                    bytes: text.len(),
                    depth: 0,
                };
                self.count(size)?;
                // Here too, since kubeadm's settings are not read key by key.
                if let Err(invalid) = missing::refuse(&text)
                    && !self.is_foreign
                {
                    problems.invalid(
                        &Place {
                            line,
                            value: Some(text.to_string()),
                            ..self.place()
                        },
                        invalid,
                    );
                }
                self.add(
                    Rc::new(Value {
                        line,
                        content: Content::Text {
                            text: text.into_owned(),
                            quoted,
                        },
                        size,
                    }),
                    line,
                    anchor,
                )
            }
            Event::SequenceStart(_, anchor, ref tag) | Event::MappingStart(_, anchor, ref tag) => {
                self.is_string_tag(tag.as_deref())?;
                self.count(Size {
                    values: 1,
                    bytes: 0,
                    depth: 1,
                })?;
                self.open.push(Open {
                    line,
                    anchor,
                    is_map: matches!(event, Event::MappingStart(..)),
                    children: Vec::new(),
                });
                Ok(())
            }
            Event::SequenceEnd | Event::MappingEnd => self.close(problems),
            Event::Alias(anchor) => {
                let circular = || Invalid::new("this alias stands inside its own anchor", "Move it out.");
                let value = self.anchors.get(&anchor).ok_or_else(circular)?.clone();
                self.count(value.size)?;
                self.add(value, line, 0)
            }
            _ => Ok(()),
        }
    }

    fn count(&mut self, size: Size) -> Result<(), Invalid> {
        self.total.values += size.values;
        self.total.bytes += size.bytes;
        if self.open.len() + size.depth > DEEPEST_NESTING {
            return Err(Invalid::new(
                format!("nesting passes the limit of {DEEPEST_NESTING} levels"),
                "Flatten it.",
            ));
        }
        if self.total.values > self.max_values || self.total.bytes > self.max_bytes {
            let limit = format!("{} values or {} MiB", self.max_values, self.max_bytes >> 20);
            let problem = format!("with its aliases expanded, the file passes the limit of {limit}");
            return Err(Invalid::new(problem, "Look for aliases that repeat other aliases."));
        }
        Ok(())
    }

    fn add(&mut self, value: Rc<Value>, line: usize, anchor: usize) -> Result<(), Invalid> {
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push((line, value)),
            None if value.is_null() => {}
            None if self.documents.is_empty() || self.is_foreign => self.documents.push(value),
            None => {
                return Err(Invalid::new(
                    "a second YAML document begins here",
                    "Keep one cluster in one document.",
                ));
            }
        }
        Ok(())
    }

    fn close(&mut self, problems: &mut Problems) -> Result<(), Invalid> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        let size = open.children.iter().fold(
            Size {
                values: 1,
                bytes: 0,
                depth: 1,
            },
            |sum, (_, child)| Size {
                values: sum.values + child.size.values,
                bytes: sum.bytes + child.size.bytes,
                depth: sum.depth.max(child.size.depth + 1),
            },
        );
        let content = if open.is_map {
            Content::Map(self.entries(&open.children, problems))
        } else {
            Content::List(open.children.into_iter().map(|(_, child)| child).collect())
        };
        self.add(
            Rc::new(Value {
                line: open.line,
                content,
                size,
            }),
            open.line,
            open.anchor,
        )
    }

    /// The place of the value that is being built.
    fn place(&self) -> Place {
        self.open
            .iter()
            .fold(Place::default(), |place, open| match open.children.last() {
                Some((line, key)) if open.is_map => place.child(key.text().unwrap_or("?"), *line, None),
                _ => place.item(open.children.len(), open.line, None),
            })
    }

    /// A map's own keys win over merged ones, and an earlier merged map over a later one.
    fn entries(&self, children: &[(usize, Rc<Value>)], problems: &mut Problems) -> Vec<Entry> {
        let (mut entries, mut merged, mut lines) = (Vec::new(), Vec::new(), HashMap::new());
        for [(line, key), (_, value)] in children.as_chunks().0 {
            let Some(text) = key.text() else {
                let advice = "Quote the value. If it is a {{ placeholder }}, fill it in first.";
                problems.error(
                    &Place {
                        line: *line,
                        ..self.place()
                    },
                    "a list or map stands where a key should",
                    advice,
                );
                continue;
            };
            let place = || self.place().child(text, *line, value.text());
            if let Some(first) = lines.get(text) {
                problems.error(
                    &place(),
                    format!("duplicate key: it is also set on line {first}"),
                    "Keep one of the two.",
                );
                continue;
            }
            lines.insert(text, *line);
            if !key.is_merge_key() {
                entries.push(Entry {
                    key: text.into(),
                    line: *line,
                    value: value.clone(),
                });
                continue;
            }
            let sources = if let Content::List(items) = &value.content {
                items
            } else {
                std::slice::from_ref(value)
            };
            for source in sources {
                match &source.content {
                    Content::Map(more) => merged.extend(more.iter().cloned()),
                    _ => problems.error(
                        &place(),
                        "only maps can be merged",
                        "Write `<<: *anchor`, with the anchor on a map.",
                    ),
                }
            }
        }
        let mut taken: HashSet<Rc<str>> = entries.iter().map(|entry| entry.key.clone()).collect();
        entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
        entries
    }
}
