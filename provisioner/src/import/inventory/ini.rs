//! Parses an Ansible inventory in INI format.

use joinwright_model::text_file::{FileLocation, LocatedText, TextFile};

use super::groups::{Inventory, Variables};
use crate::import::findings::Findings;
use crate::import::yaml_item::UNEXPANDED_TEMPLATE;

/// A section's header: `[GROUP]`, `[GROUP:vars]` or `[GROUP:children]`.
struct SectionHeader<'a> {
    group: &'a str,
    /// What the section lists: `hosts`, `vars` or `children`, if the header is valid.
    content: &'a str,
}

impl<'a> SectionHeader<'a> {
    /// Returns `None` if the line is not a header. A host may start with a bracket too, as `[fd00::1]:22` does.
    fn parse(line: &'a str) -> Option<Self> {
        let (inside, after) = line.strip_prefix('[')?.split_once(']')?;
        if !is_blank_or_comment(after) {
            return None;
        }
        let (group, content) = inside.split_once(':').unwrap_or((inside, "hosts"));
        Some(Self { group, content })
    }

    fn is_valid(&self) -> bool {
        ["hosts", "vars", "children"].contains(&self.content) && !self.group.contains(' ')
    }
}

/// Adds the file's hosts, groups and variables to `inventory`, and reports the lines that are invalid.
pub fn read(file: &TextFile, inventory: &mut Inventory, findings: &mut Findings) {
    let mut section = SectionHeader {
        group: "ungrouped",
        content: "hosts",
    };
    for (location, line) in file.content_lines() {
        if let Some(header) = SectionHeader::parse(line) {
            if !header.is_valid() {
                let message = "a section header must be [GROUP], [GROUP:vars] or [GROUP:children]";
                findings.add_syntax_error(&location, message);
            }
            section = header;
        } else if let Err(error) = read_line(line, &location, &section, inventory) {
            findings.add_syntax_error(&location, error);
        }
    }
}

/// Reads one line in `section`.
fn read_line(
    line: &str,
    location: &FileLocation,
    section: &SectionHeader<'_>,
    inventory: &mut Inventory,
) -> Result<(), String> {
    match section.content {
        "hosts" => {
            let (pattern, variables) = parse_host_line(line, location)?;
            inventory.add_hosts(&pattern, section.group, &variables, location)
        }
        "vars" => {
            let (name, value) = parse_variable(line, location).ok_or("a variable must be written as NAME=VALUE")?;
            inventory.group_variables(section.group).insert(name, value);
            Ok(())
        }
        "children" => inventory.add_child_group(section.group, without_comment(line)),
        // The section's invalid header has been reported already.
        _ => Ok(()),
    }
}

/// Splits a line such as `w[1:3] ansible_user=ops` into its host pattern and its variables.
fn parse_host_line(line: &str, location: &FileLocation) -> Result<(String, Variables), &'static str> {
    let mut words = shlex::split(line).ok_or("a quote is not closed")?.into_iter();
    let pattern = words.next().unwrap_or_default();
    let variables: Option<Variables> = words.map(|word| parse_variable(&word, location)).collect();
    match variables {
        Some(variables) => Ok((pattern, variables)),
        None if line.contains("{{") => Err(UNEXPANDED_TEMPLATE),
        None => Err("each word after the host must be NAME=VALUE"),
    }
}

/// Parses `NAME=VALUE`.
fn parse_variable(assignment: &str, location: &FileLocation) -> Option<(String, LocatedText)> {
    let (name, value) = assignment.split_once('=')?;
    let name = name.trim();
    if !name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)) {
        return None;
    }

    let value = LocatedText {
        text: parse_value(value.trim()).to_owned(),
        location: location.clone(),
    };
    Some((name.to_owned(), value))
}

/// Returns a value as Ansible reads it, which is as a Python literal where possible.
///
/// A quoted string loses its quotes, and a comment after a string or a number is dropped. Anything else is unchanged.
fn parse_value(value: &str) -> &str {
    for quote in ['"', '\''] {
        if let Some(after_quote) = value.strip_prefix(quote)
            && let Some((string, after_string)) = after_quote.split_once(quote)
            && is_blank_or_comment(after_string)
        {
            return string;
        }
    }

    let uncommented = without_comment(value);
    if uncommented.parse::<u64>().is_ok() {
        uncommented
    } else {
        value
    }
}

fn without_comment(text: &str) -> &str {
    text.split('#').next().unwrap_or_default().trim()
}

fn is_blank_or_comment(text: &str) -> bool {
    without_comment(text).is_empty()
}
