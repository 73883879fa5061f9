//! Expands a host pattern in an Ansible inventory, such as `w[01:20].example:2222`, into host names and a port.

use std::net::Ipv6Addr;

use crate::limits::MAX_NODES;

/// The longest name that DNS allows.
const MAX_HOST_NAME_LENGTH: usize = 253;

/// The most digits that the numbers of a range may be padded to. A DNS label cannot be longer.
const MAX_PADDED_WIDTH: usize = 63;

/// The letters in the order in which a range such as `[a:f]` counts them.
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// The hosts that a pattern names.
pub struct ExpandedPattern<'a> {
    pub names: Vec<String>,
    /// The SSH port, if the pattern ends in one.
    pub port: Option<&'a str>,
}

/// Expands a host pattern. The error says what is wrong with it.
pub fn expand(pattern: &str) -> Result<ExpandedPattern<'_>, String> {
    let (hosts, port) = split_port(pattern);

    let without_brackets = hosts.trim_matches(['[', ']']);
    if is_ipv6_address(without_brackets) {
        let names = vec![without_brackets.to_owned()];
        return Ok(ExpandedPattern { names, port });
    }

    if port.is_some() && hosts.contains("[:") {
        return Err("Ansible reads the port as part of the name if a range has no start. Write [0:N]".to_owned());
    }
    if hosts.is_empty() || hosts.len() > MAX_HOST_NAME_LENGTH || hosts.ends_with(':') || hosts.contains(['=', ' ']) {
        return Err("this is not a valid host name".to_owned());
    }
    let names = expand_ranges(hosts)?;
    Ok(ExpandedPattern { names, port })
}

/// Splits off a final `:PORT`, unless that is the end of an IPv6 address.
fn split_port(pattern: &str) -> (&str, Option<&str>) {
    match pattern.rsplit_once(':') {
        Some((hosts, port)) if port.parse::<u16>().is_ok() && !is_ipv6_address(pattern) => (hosts, Some(port)),
        _ => (pattern, None),
    }
}

fn is_ipv6_address(text: &str) -> bool {
    text.parse::<Ipv6Addr>().is_ok()
}

/// Returns a name for each combination of the values of the ranges in `hosts`.
fn expand_ranges(hosts: &str) -> Result<Vec<String>, String> {
    const INVALID_RANGE: &str = "a range must be written like [1:9], [01:20:2] or [a:f]";

    let mut parts = hosts.split('[');
    let before_first_range = parts.next().unwrap_or_default();
    let mut names = vec![before_first_range.to_owned()];

    for part in parts {
        let (range, suffix) = part.split_once(']').ok_or(INVALID_RANGE)?;
        let values = range_values(range).ok_or(INVALID_RANGE)?;
        if names.len() * values.len() > MAX_NODES {
            return Err(format!("this range exceeds the limit of {MAX_NODES} hosts"));
        }

        let mut longer_names = Vec::new();
        for prefix in &names {
            longer_names.extend(values.iter().map(|value| format!("{prefix}{value}{suffix}")));
        }
        names = longer_names;
    }
    Ok(names)
}

/// Returns the values of the range `FIRST:LAST` or `FIRST:LAST:STEP`, or `None` if it is invalid.
fn range_values(range: &str) -> Option<Vec<String>> {
    let mut parts = range.splitn(3, ':');
    let first = parts.next()?;
    let last = parts.next()?;
    let step: usize = parts.next().unwrap_or("1").parse().ok()?;
    if step == 0 {
        return None;
    }

    if let Some(start) = letter_position(first)
        && let Some(end) = letter_position(last)
    {
        if start > end {
            return None;
        }
        return Some(LETTERS[start..=end].chars().step_by(step).map(String::from).collect());
    }
    number_range(first, last, step)
}

/// Returns the position of `text` in `LETTERS`, if it is a single letter.
fn letter_position(text: &str) -> Option<usize> {
    if text.len() == 1 { LETTERS.find(text) } else { None }
}

/// Returns the numbers from `first` to `last`. If `first` has leading zeros, all are padded to its length.
///
/// It returns at most `MAX_NODES + 1` numbers, which is enough for the caller to see that the range is too long.
fn number_range(first: &str, last: &str, step: usize) -> Option<Vec<String>> {
    let is_padded = first.len() > 1 && first.starts_with('0');
    if is_padded && (first.len() != last.len() || first.len() > MAX_PADDED_WIDTH) {
        return None;
    }
    let width = if is_padded { first.len() } else { 0 };

    let start: u64 = if first.is_empty() { 0 } else { first.parse().ok()? };
    let end: u64 = last.parse().ok()?;
    let numbers = (start..=end).step_by(step).take(MAX_NODES + 1);
    Some(numbers.map(|number| format!("{number:0width$}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_leading_zeros_and_the_port_is_split_off() {
        let expanded = expand("w[08:12:2]-[a:b]:22").unwrap();
        assert_eq!(expanded.names, ["w08-a", "w08-b", "w10-a", "w10-b", "w12-a", "w12-b"]);
        assert_eq!(expanded.port, Some("22"));
    }

    #[test]
    fn an_ipv6_address_has_a_port_only_after_brackets() {
        for (pattern, port) in [("fd00::1", None), ("[fd00::1]:22", Some("22"))] {
            let expanded = expand(pattern).unwrap();
            assert_eq!(expanded.names, ["fd00::1"]);
            assert_eq!(expanded.port, port);
        }
    }

    #[test]
    fn invalid_and_oversized_patterns_are_refused() {
        for pattern in [
            "w[01:9]",
            "w[b:a]",
            "w[1:2:0]",
            "w[1",
            "w[0:999][0:999]",
            "w[0:99999999999]",
            "w:",
            "w[:3]:22",
        ] {
            assert!(expand(pattern).is_err(), "{pattern}");
        }
    }
}
