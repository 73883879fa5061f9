//! Writes YAML that YAML 1.1 and YAML 1.2 parsers read in the same way.
//!
//! serde_yaml does not quote the strings `no`, `1_000` and `12:30`. The YAML 1.1 parsers in Kubernetes and Ansible
//! would read those as a boolean and as numbers.

use std::fmt::Write;

use joinwright_model::join;
use serde_yaml::{Mapping, Value};

/// Formats `value` as a YAML document in block style.
pub fn format_document(value: &Value) -> String {
    let mut output = String::new();
    let indent = 0;
    let continues_line = false;
    write_block(&mut output, value, indent, continues_line);
    output
}

/// Formats `value` on one line, such as `{a: [1, 2]}`.
pub fn flow_style(value: &Value) -> String {
    match value {
        Value::Sequence(list) => format!("[{}]", join(list.iter().map(flow_style), ", ")),
        Value::Mapping(map) => {
            let entries = map
                .iter()
                .map(|(key, value)| format!("{}: {}", flow_style(key), flow_style(value)));
            format!("{{{}}}", join(entries, ", "))
        }
        _ => format_scalar(value),
    }
}

/// Appends `value` in block style. With `continues_line`, its first line is not indented, because it follows a list's
/// dash or a key on the current line.
fn write_block(output: &mut String, value: &Value, indent: usize, continues_line: bool) {
    match value {
        Value::Mapping(map) if !map.is_empty() => write_map(output, map, indent, continues_line),
        Value::Sequence(list) if !list.is_empty() => write_list(output, list, indent, continues_line),
        Value::String(text) if indent > 0 && can_be_literal_block(text) => write_literal_block(output, text, indent),
        _ => {
            output.push_str(&format_scalar(value));
            output.push('\n');
        }
    }
}

fn write_map(output: &mut String, map: &Mapping, indent: usize, continues_line: bool) {
    for (index, (key, value)) in map.iter().enumerate() {
        if index > 0 || !continues_line {
            output.push_str(&" ".repeat(indent));
        }
        let starts_on_next_line = is_non_empty_collection(value);
        output.push_str(&format_scalar(key));
        output.push_str(if starts_on_next_line { ":\n" } else { ": " });
        write_block(output, value, indent + 2, !starts_on_next_line);
    }
}

fn write_list(output: &mut String, list: &[Value], indent: usize, continues_line: bool) {
    for (index, item) in list.iter().enumerate() {
        if index > 0 || !continues_line {
            output.push_str(&" ".repeat(indent));
        }
        output.push_str("- ");
        let item_continues_line = true;
        write_block(output, item, indent + 2, item_continues_line);
    }
}

fn write_literal_block(output: &mut String, text: &str, indent: usize) {
    output.push_str("|\n");
    for line in text.split_inclusive('\n') {
        if line != "\n" {
            output.push_str(&" ".repeat(indent));
        }
        output.push_str(line);
    }
}

fn is_non_empty_collection(value: &Value) -> bool {
    value.as_mapping().is_some_and(|map| !map.is_empty()) || value.as_sequence().is_some_and(|list| !list.is_empty())
}

/// Formats a scalar, an empty list or an empty map.
fn format_scalar(value: &Value) -> String {
    match value {
        Value::Null => "null".to_owned(),
        Value::Bool(boolean) => boolean.to_string(),
        Value::Number(number) => match number.as_f64() {
            // Use Rust's own formatting, which never writes an exponent. serde_yaml would write `1e-7`, which YAML 1.1
            // reads as a string.
            Some(float) if number.is_f64() && float.fract() != 0.0 => float.to_string(),
            _ => number.to_string(),
        },
        Value::String(text) if can_be_unquoted(text) => text.clone(),
        Value::String(text) => quote(text),
        Value::Sequence(_) => "[]".to_owned(),
        Value::Mapping(_) => "{}".to_owned(),
        Value::Tagged(tagged) => format!("{} {}", tagged.tag, format_scalar(&tagged.value)),
    }
}

/// Whether `text` reads back unchanged from a `|` block that has no indentation or chomping indicator.
fn can_be_literal_block(text: &str) -> bool {
    let Some(lines) = text.strip_suffix('\n') else {
        return false;
    };
    let is_visible = |c: char| c.is_ascii_graphic();
    lines.starts_with(is_visible)
        && lines.ends_with(is_visible)
        && lines.chars().all(|c| is_visible(c) || matches!(c, ' ' | '\n'))
}

/// Whether every parser reads `text` as a string when it has no quotes.
fn can_be_unquoted(text: &str) -> bool {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(text))
}

/// Formats `text` as a double-quoted string.
fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted.push_str("\\n"),
            _ if needs_unicode_escape(character) => {
                let _ = write!(quoted, "\\u{:04x}", u32::from(character));
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

/// Whether this is a control character, a Unicode line break, a byte order mark, or a character that YAML forbids.
fn needs_unicode_escape(character: char) -> bool {
    character.is_control() || ['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'].contains(&character)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn strings_that_yaml_1_1_would_read_as_another_type_are_quoted() {
        for text in [
            "no",
            "On",
            "y",
            "NULL",
            "~",
            "012",
            "1_000",
            "12:30",
            "1.30",
            "2026-01-01",
            "1:2:3:4:5:6:7:8",
            "<<",
            ".inf",
            "",
        ] {
            assert_eq!(format_document(&text.into()), format!("\"{text}\"\n"));
        }
    }

    fn any_string() -> impl Strategy<Value = Value> {
        vec(any::<char>(), 0..6).prop_map(|characters| Value::from(String::from_iter(characters)))
    }

    /// Strings that end with a newline, which may be written as a `|` block.
    fn any_lines() -> impl Strategy<Value = Value> {
        const PARTS: &[&str] = &["a", "#", " ", "\n", "-", ": "];
        vec(select(PARTS), 0..8).prop_map(|parts| Value::from(parts.concat() + "\n"))
    }

    fn any_value() -> impl Strategy<Value = Value> {
        let scalar = prop_oneof![
            any_string(),
            any_lines(),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from)
        ];
        scalar.prop_recursive(4, 24, 4, |child| {
            prop_oneof![
                vec(child.clone(), 0..4).prop_map(Value::from),
                vec((any_string(), child), 0..4).prop_map(|entries| Value::Mapping(entries.into_iter().collect())),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn every_value_reads_back_unchanged(value in any_value()) {
            prop_assert_eq!(serde_yaml::from_str::<Value>(&format_document(&value)).unwrap(), value);
        }
    }
}
