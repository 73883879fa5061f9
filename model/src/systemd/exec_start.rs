//! Expands a service's `ExecStart=` into the command line that systemd would run, and finds flags in a command line.

use super::quoting::split_words;
use super::unit::{Setting, last_setting, last_variable};
use crate::join;
use crate::text_file::LocatedText;

/// The stand-in for a variable whose value is not known. It is a NUL, which no real command line can contain.
pub const UNKNOWN_VALUE: &str = "\0";

/// Returns a service's command line, with its variables expanded.
///
/// Words that come from a `$NAME` have the location of that variable. All others have the location of `ExecStart=`.
pub fn service_command(settings: &[Setting], variables: &[Setting]) -> Vec<LocatedText> {
    let value_if_unset = "";
    expand_exec_start(settings, variables, value_if_unset)
}

/// Like `service_command`, for a service with an unreadable environment file: an unset `${NAME}` becomes
/// `UNKNOWN_VALUE`.
pub fn service_command_with_unknown_values(settings: &[Setting], variables: &[Setting]) -> Vec<LocatedText> {
    expand_exec_start(settings, variables, UNKNOWN_VALUE)
}

fn expand_exec_start(settings: &[Setting], variables: &[Setting], value_if_unset: &str) -> Vec<LocatedText> {
    let Some(exec_start) = last_setting(settings, "Service", "ExecStart") else {
        return Vec::new();
    };

    let mut command = Vec::new();
    for word in split_words(&exec_start.value.replace("%%", "%")) {
        if let Some(name) = word.strip_prefix('$')
            && !name.starts_with(['{', '$'])
        {
            // A word that is just `$NAME` becomes zero or more words.
            if let Some(variable) = last_variable(variables, name) {
                for text in split_words(&variable.value) {
                    command.push(LocatedText::new(text, &variable.location));
                }
            }
        } else {
            // `$$` is an escaped `$`.
            let parts = word
                .split("$$")
                .map(|part| expand_braced_variables(part, variables, value_if_unset));
            command.push(LocatedText::new(join(parts, "$"), &exec_start.location));
        }
    }
    command
}

/// Replaces each `${NAME}` in `text` with the variable's value.
fn expand_braced_variables(text: &str, variables: &[Setting], value_if_unset: &str) -> String {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        if let Some((name, after_variable)) = piece.split_once('}') {
            expanded += last_variable(variables, name).map_or(value_if_unset, |variable| &variable.value);
            expanded += after_variable;
        } else {
            expanded += "${";
            expanded += piece;
        }
    }
    expanded
}

/// Finds the last `--name=value` or `--name value` in a command line. A single dash is accepted too.
///
/// Returns the value, and the word that has the flag's name.
pub fn find_flag<'a, W: AsRef<str>>(command: &'a [W], name: &str) -> Option<(&'a str, &'a W)> {
    for (index, word) in command.iter().enumerate().rev() {
        let text = word.as_ref();
        if !text.starts_with('-') {
            continue;
        }
        let Some(after_name) = text.trim_start_matches('-').strip_prefix(name) else {
            continue;
        };

        if let Some(value) = after_name.strip_prefix('=') {
            return Some((value, word));
        }
        if after_name.is_empty()
            && let Some(next_word) = command.get(index + 1)
        {
            return Some((next_word.as_ref(), word));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::super::env_file::parse_environment_file;
    use super::super::unit::parse_ini_settings;
    use super::*;
    use crate::text_file::TextFile;

    #[test]
    fn variables_are_expanded_as_systemd_does() {
        let unit = TextFile::new("u", "[Service]\nExecStart=x $A --b=${A}! $NONE ${NONE} $$A 5%%");
        let variables = parse_environment_file(&TextFile::new("e", "A=1 2"));
        let located_words: Vec<_> = service_command(&parse_ini_settings(&unit), &variables)
            .iter()
            .map(|word| format!("{} {}", word.location, word.text))
            .collect();
        assert_eq!(
            located_words,
            ["u:2 x", "e:1 1", "e:1 2", "u:2 --b=1 2!", "u:2 ", "u:2 $A", "u:2 5%"]
        );
    }
}
