//! Reads environment files, as systemd's `EnvironmentFile=` does, and reports quotes that are never closed.

use joinwright_model::report::Status::Fail;
use joinwright_model::systemd::{self, Setting};
use joinwright_model::text_file::TextFile;

use crate::import::findings::{ETCD_INITIAL_CLUSTER, Findings, SYNTAX};
use crate::import::input::is_variable_assignment;

/// A shorter name before `=` does not count as a variable. A line such as `M1=https://...` is more likely to be an etcd
/// member in a list that spans several lines.
const MIN_VARIABLE_NAME_LENGTH: usize = 4;

/// Returns the variables that the file sets, after closing any open quotes.
pub fn read_variables(file: &TextFile, findings: &mut Findings) -> Vec<Setting> {
    systemd::parse_environment_file(&close_open_quotes(file, findings))
}

/// Reports each value whose quote is never closed, and returns the file with those quotes closed.
///
/// An open quote makes the following lines part of the value. Closing it lets those lines be checked too.
pub fn close_open_quotes(file: &TextFile, findings: &mut Findings) -> TextFile {
    let lines: Vec<_> = file.text.lines().collect();
    let mut repaired_lines = Vec::new();

    for (index, &line) in lines.iter().enumerate() {
        let mut repaired = line.to_owned();
        if let Some((name, value)) = split_assignment(line)
            && let Some(quote) = open_quote(value)
            && !is_closed_later(quote, &lines[index + 1..])
        {
            let finding_type = match name {
                "ETCD_INITIAL_CLUSTER" => ETCD_INITIAL_CLUSTER,
                _ => SYNTAX,
            };
            let message = format!("{name} has no closing quote, so the next line becomes part of its value");
            findings.add(finding_type, Fail, file.location(index + 1), message);
            repaired.push(quote);
        }
        repaired_lines.push(repaired);
    }
    TextFile::new(&file.path, repaired_lines.join("\n"))
}

/// Returns the name and the value, if the line assigns a variable.
fn split_assignment(line: &str) -> Option<(&str, &str)> {
    if !is_variable_assignment(line) {
        return None;
    }
    line.split_once('=')
        .filter(|(name, _)| name.len() >= MIN_VARIABLE_NAME_LENGTH)
}

/// Returns the quote that `value` starts with, unless `value` also closes it.
fn open_quote(value: &str) -> Option<char> {
    let quote = value.chars().next()?;
    let is_open = matches!(quote, '"' | '\'') && !value[1..].contains(quote);
    if is_open { Some(quote) } else { None }
}

/// Whether one of `later_lines` closes `quote` before the next assignment starts.
fn is_closed_later(quote: char, later_lines: &[&str]) -> bool {
    later_lines
        .iter()
        .take_while(|line| split_assignment(line).is_none())
        .any(|line| line.contains(quote))
}
