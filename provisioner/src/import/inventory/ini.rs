//! An inventory in INI.

use joinwright_model::text_file::{Located, Place, TextFile};

use super::groups::{Inventory, Variables};
use crate::import::findings::Findings;

/// Ansible reads a value as a Python literal where it can, which drops the quotes of a string, and a comment after one
/// or after a number.
fn variable(assignment: &str, place: &Place) -> Option<(String, Located)> {
    let is_name = |name: &str| name.trim().chars().all(|it| it.is_alphanumeric() || "_-.".contains(it));
    let (name, value) = assignment.split_once('=').filter(|(name, _)| is_name(name))?;
    let value = value.trim();
    let ends = |rest: &str| rest.trim().is_empty() || rest.trim().starts_with('#');
    let quoted = ['"', '\'']
        .iter()
        .find_map(|quote| value.strip_prefix(*quote)?.split_once(*quote));
    let number = value
        .split('#')
        .next()
        .map(str::trim)
        .filter(|it| it.parse::<u64>().is_ok());
    let text = quoted
        .filter(|(_, rest)| ends(rest))
        .map(|(inner, _)| inner)
        .or(number)
        .unwrap_or(value);
    Some((
        name.trim().to_owned(),
        Located {
            text: text.to_owned(),
            place: place.clone(),
        },
    ))
}

fn host_line(line: &str, place: &Place) -> Result<(String, Variables), &'static str> {
    let mut words = shlex::split(line).ok_or("a quote is not closed")?.into_iter();
    let pattern = words.next().unwrap_or_default();
    let variables = words.map(|word| variable(&word, place)).collect::<Option<_>>();
    let why = if line.contains("{{") {
        "a template's placeholder stands here"
    } else {
        "after a host, each word is NAME=VALUE"
    };
    Ok((pattern, variables.ok_or(why)?))
}

/// The name in brackets, unless they are a range's or an address's.
fn header(line: &str) -> Option<(&str, &str)> {
    let (inner, rest) = line.strip_prefix('[')?.split_once(']')?;
    (rest.trim().is_empty() || rest.trim().starts_with('#')).then(|| inner.split_once(':').unwrap_or((inner, "hosts")))
}

pub fn read(file: &TextFile, inventory: &mut Inventory, findings: &mut Findings) {
    let (mut group, mut part) = ("ungrouped", "hosts");
    for (place, line) in file.statements() {
        if let Some(next) = header(line) {
            (group, part) = next;
            if !["hosts", "vars", "children"].contains(&part) || group.contains(' ') {
                findings.syntax(&place, "a section is [GROUP], [GROUP:vars] or [GROUP:children]");
            }
            continue;
        }
        match part {
            "hosts" => match host_line(line, &place) {
                Ok((pattern, variables)) => inventory.add_hosts(&pattern, group, &variables, &place, findings),
                Err(why) => findings.syntax(&place, why),
            },
            "vars" => match variable(line, &place) {
                Some(variable) => inventory.group(group).variables.extend([variable]),
                None => findings.syntax(&place, "a variable is NAME=VALUE"),
            },
            "children" => inventory.nest(
                line.split('#').next().unwrap_or_default().trim(),
                group,
                &place,
                findings,
            ),
            _ => {}
        }
    }
}
