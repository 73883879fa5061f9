//! YAML that means the same to every reader.
//!
//! serde_yaml leaves `no`, `1_000` and `12:30` bare, and the YAML 1.1 readers in Kubernetes and Ansible take those for
//! a truth value and numbers.

use std::fmt::Write;

use joinwright_model::join;
use serde_yaml::Value;

pub fn document(value: &Value) -> String {
    let mut text = String::new();
    block(&mut text, value, 0, false);
    text
}

/// On one line.
pub fn flow(value: &Value) -> String {
    match value {
        Value::Sequence(list) => format!("[{}]", join(list.iter().map(flow), ", ")),
        Value::Mapping(map) => {
            format!(
                "{{{}}}",
                join(map.iter().map(|(key, it)| format!("{}: {}", flow(key), flow(it))), ", ")
            )
        }
        _ => scalar(value),
    }
}

/// `inline` continues the current line, after a list's dash.
fn block(text: &mut String, value: &Value, indent: usize, mut inline: bool) {
    let mut start_line = |text: &mut String| {
        if !std::mem::take(&mut inline) {
            text.push_str(&" ".repeat(indent));
        }
    };
    match value {
        Value::Mapping(map) if !map.is_empty() => {
            for (key, value) in map {
                start_line(text);
                let nested = value.as_mapping().is_some_and(|map| !map.is_empty())
                    || value.as_sequence().is_some_and(|list| !list.is_empty());
                text.push_str(&scalar(key));
                text.push_str(if nested { ":\n" } else { ": " });
                block(text, value, indent + 2, !nested);
            }
        }
        Value::Sequence(list) if !list.is_empty() => {
            for item in list {
                start_line(text);
                text.push_str("- ");
                block(text, item, indent + 2, true);
            }
        }
        Value::String(lines) if indent > 0 && is_plain_block(lines) => {
            text.push_str("|\n");
            for line in lines.split_inclusive('\n') {
                text.extend([&" ".repeat(if line == "\n" { 0 } else { indent }), line]);
            }
        }
        _ => {
            text.push_str(&scalar(value));
            text.push('\n');
        }
    }
}

fn scalar(value: &Value) -> String {
    match value {
        Value::Null => "null".to_owned(),
        Value::Bool(truth) => truth.to_string(),
        Value::Number(number) => match number.as_f64() {
            // YAML 1.1 takes `1e-7` for a string.
            Some(float) if number.is_f64() && float.fract() != 0.0 => float.to_string(),
            _ => number.to_string(),
        },
        Value::String(text) if is_plain_word(text) => text.clone(),
        Value::String(text) => quoted(text),
        Value::Sequence(_) => "[]".to_owned(),
        Value::Mapping(_) => "{}".to_owned(),
        Value::Tagged(tagged) => format!("{} {}", tagged.tag, scalar(&tagged.value)),
    }
}

/// Whole lines that read back the same without any indicator.
fn is_plain_block(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_graphic())
        && text
            .strip_suffix('\n')
            .is_some_and(|rest| rest.ends_with(|last: char| last.is_ascii_graphic()))
        && text.chars().all(|c| c.is_ascii_graphic() || matches!(c, ' ' | '\n'))
}

fn is_plain_word(text: &str) -> bool {
    const SPECIAL: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !SPECIAL.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted.push_str("\\n"),
            _ if character.is_control()
                || matches!(
                    character,
                    '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
                ) =>
            {
                let _ = write!(quoted, "\\u{:04x}", u32::from(character));
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn words_that_yaml_1_1_reads_otherwise_are_quoted() {
        for word in [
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
            assert_eq!(document(&word.into()), format!("\"{word}\"\n"));
        }
    }

    fn values() -> impl Strategy<Value = Value> {
        let text =
            || proptest::collection::vec(any::<char>(), 0..6).prop_map(|text| Value::from(String::from_iter(text)));
        let lines = proptest::collection::vec(proptest::sample::select(&["a", "#", " ", "\n", "-", ": "][..]), 0..8);
        let lines = lines.prop_map(|parts| Value::from(parts.concat() + "\n"));
        let leaf = prop_oneof![
            text(),
            lines,
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                proptest::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                proptest::collection::vec((text(), inner), 0..4)
                    .prop_map(|pairs| Value::Mapping(pairs.into_iter().collect())),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn every_value_reads_back(value in values()) {
            prop_assert_eq!(serde_yaml::from_str::<Value>(&document(&value)).unwrap(), value);
        }
    }
}
