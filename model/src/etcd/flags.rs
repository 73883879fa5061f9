//! The server flags that each version of etcd has, as listed in flags.txt.

use std::ops::RangeInclusive;

use crate::versions::NEWEST_ETCD_MINOR;

/// The first line is a comment. The others are `NAME FIRST_MINOR LAST_MINOR`, followed by `switch` for a boolean flag.
const FLAG_TABLE: &str = include_str!("flags.txt");

/// Returns the flags of etcd 3.`minor`, or the flags of all versions if `minor` is `None`.
///
/// A version that is newer than the table gets the flags of the newest version in it.
pub fn known_flags(minor: Option<u32>) -> Vec<&'static str> {
    let minor = minor.map(|minor| minor.min(NEWEST_ETCD_MINOR));
    all_flags()
        .filter(|(_, minors)| minor.is_none_or(|minor| minors.contains(&minor)))
        .map(|(name, _)| name)
        .collect()
}

/// Returns the environment variable that sets a flag, such as `ETCD_DATA_DIR` for `data-dir`.
pub fn variable_for_flag(flag: &str) -> String {
    format!("ETCD_{}", flag.to_ascii_uppercase().replace('-', "_"))
}

/// Whether a flag is boolean. Such a flag takes a value only after `=`, and never from the next argument.
pub(super) fn is_boolean_flag(flag: &str) -> bool {
    FLAG_TABLE
        .lines()
        .any(|line| line.ends_with(" switch") && line.split(' ').next() == Some(flag))
}

/// Returns every flag, with the range of minor versions that have it.
fn all_flags() -> impl Iterator<Item = (&'static str, RangeInclusive<u32>)> {
    FLAG_TABLE
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(parse_row)
}

fn parse_row(line: &str) -> Option<(&str, RangeInclusive<u32>)> {
    let mut fields = line.split(' ');
    let name = fields.next()?;
    let first_minor = fields.next()?.parse().ok()?;
    let last_minor = fields.next()?.parse().ok()?;
    Some((name, first_minor..=last_minor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_of_the_flag_table_is_parsed() {
        assert_eq!(all_flags().count(), FLAG_TABLE.lines().count() - 1);
        assert!(all_flags().any(|flag| flag == ("enable-v2", 4..=5)));
    }
}
