//! Parses unit files and other INI-style files, and looks up their settings by systemd's rules.

use crate::join;
use crate::text_file::{FileLocation, TextFile};

/// One `key=value` assignment: a line of a unit file, or an environment variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// The section's name without its brackets. It is empty for an environment variable.
    pub section: String,
    pub key: String,
    pub value: String,
    pub location: FileLocation,
}

impl Setting {
    /// Creates an environment variable.
    pub(crate) fn variable(name: impl Into<String>, value: String, location: &FileLocation) -> Self {
        Self {
            section: String::new(),
            key: name.into(),
            value,
            location: location.clone(),
        }
    }

    fn has_key(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key
    }
}

/// Parses a unit file, or any other file with `[Section]` headers and `key=value` lines.
pub fn parse_ini_settings(file: &TextFile) -> Vec<Setting> {
    let byte_order_mark = '\u{feff}';
    let text = file.text.trim_start_matches(byte_order_mark);
    let numbered_lines = text.lines().map(str::trim_ascii).zip(1..);
    let mut lines = numbered_lines.filter(|(line, _)| !line.starts_with(['#', ';']));

    let mut settings = Vec::new();
    let mut section = String::new();
    while let Some((first_line, line_number)) = lines.next() {
        let mut line = first_line.to_owned();
        while ends_with_unescaped_backslash(&line) {
            line.pop();
            line.push(' ');
            if let Some((continuation, _)) = lines.next() {
                line += continuation;
            }
        }

        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = name.to_owned();
        } else if let Some((key, value)) = line.split_once('=') {
            settings.push(Setting {
                section: section.clone(),
                key: key.trim_ascii().to_owned(),
                value: value.trim_ascii().to_owned(),
                location: file.location(line_number),
            });
        }
    }
    settings
}

fn ends_with_unescaped_backslash(line: &str) -> bool {
    let backslashes = line.bytes().rev().take_while(|byte| *byte == b'\\').count();
    backslashes % 2 == 1
}

/// Returns the last assignment to a key. For a key that takes one value, this is the assignment in effect.
pub fn last_setting<'a>(settings: &'a [Setting], section: &str, key: &str) -> Option<&'a Setting> {
    settings.iter().rfind(|setting| setting.has_key(section, key))
}

/// Returns the last assignment to an environment variable, which is the assignment in effect.
pub fn last_variable<'a>(variables: &'a [Setting], name: &str) -> Option<&'a Setting> {
    let no_section = "";
    last_setting(variables, no_section, name)
}

/// Returns the assignments in effect for a key that takes a list. Each adds to the list, and an empty one clears it.
pub fn assignments_to_list_key<'a>(settings: &'a [Setting], section: &str, key: &str) -> Vec<&'a Setting> {
    let mut in_effect = Vec::new();
    for setting in settings.iter().filter(|setting| setting.has_key(section, key)) {
        if setting.value.is_empty() {
            in_effect.clear();
        } else {
            in_effect.push(setting);
        }
    }
    in_effect
}

/// Parses a boolean in any of the spellings that systemd accepts.
pub fn parse_boolean(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "yes" | "y" | "true" | "t" | "on" => Some(true),
        "0" | "no" | "n" | "false" | "f" | "off" => Some(false),
        _ => None,
    }
}

/// Expands the specifiers for the unit's name and the host's name, such as `%n` and `%H`.
///
/// `%%` is left as it is, because the code that interprets the value unescapes it.
pub fn expand_specifiers(value: &str, unit: &str, host_name: &str) -> String {
    let unit_without_type = unit.rsplit_once('.').map_or(unit, |(name, _)| name);
    let (prefix, instance) = unit_without_type.split_once('@').unwrap_or((unit_without_type, ""));
    let short_host_name = host_name.split('.').next().unwrap_or_default();
    let specifiers = [
        ("%n", unit),
        ("%N", unit_without_type),
        ("%p", prefix),
        ("%i", instance),
        ("%H", host_name),
        ("%l", short_host_name),
    ];

    let mut parts: Vec<_> = value.split("%%").map(str::to_owned).collect();
    for part in &mut parts {
        for (specifier, replacement) in specifiers {
            *part = part.replace(specifier, replacement);
        }
    }
    join(parts, "%%")
}

/// Formats each setting as `LINE KEY=VALUE`.
#[cfg(test)]
pub(super) fn describe_settings(settings: &[Setting]) -> Vec<String> {
    settings
        .iter()
        .map(|setting| format!("{} {}={}", setting.location.line, setting.key, setting.value))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specifiers_are_expanded_unless_escaped() {
        assert_eq!(expand_specifiers("/%p/%l/%%H", "etcd.service", "a.b"), "/etcd/a/%%H");
    }
}
