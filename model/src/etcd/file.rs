//! Parses etcd's YAML config file, and translates its keys and values into those of the equivalent flags.

use std::collections::BTreeMap;

use super::flags::is_boolean_flag;
use super::problem::ConfigProblem;
use crate::report::Status;
use crate::systemd::parse_boolean;
use crate::text_file::{LocatedText, TextFile};
use crate::yaml::FlatYaml;

/// The settings that are a plain number of nanoseconds in the config file, but need a unit as flags.
const DURATION_FLAGS: [&str; 11] = [
    "backend-batch-interval",
    "compact-hash-check-time",
    "compaction-sleep-interval",
    "corrupt-check-time",
    "downgrade-check-time",
    "grpc-keepalive-interval",
    "grpc-keepalive-min-time",
    "grpc-keepalive-timeout",
    "warning-apply-duration",
    "warning-unary-request-duration",
    "watch-progress-notify-interval",
];

/// Returns the file's settings by flag name, and adds a problem for each setting that etcd would refuse.
///
/// The items of a YAML list are joined with commas, as in a flag's value.
pub(super) fn parse_config_file(
    file: &TextFile,
    problems: &mut Vec<ConfigProblem>,
) -> Result<BTreeMap<String, LocatedText>, String> {
    let mut values: BTreeMap<String, LocatedText> = BTreeMap::new();
    for (path, mut value) in FlatYaml::parse(file)?.scalars {
        if matches!(value.text.as_str(), "~" | "null") {
            continue;
        }
        let (key, list_index) = split_list_index(&path);
        let flag = flag_for_key(key);

        if list_index == Some(0) && must_be_comma_separated(&flag) {
            let summary = format!("etcd refuses a YAML list for {flag}");
            let advice = "Write the items on one line, separated by commas and without brackets.";
            problems.push(ConfigProblem::new(Status::Fail, summary, &[&value.location], advice));
        }

        if list_index.is_some_and(|index| index > 0)
            && let Some(earlier_items) = values.get_mut(&flag)
        {
            earlier_items.text.push(',');
            earlier_items.text.push_str(&value.text);
        } else {
            value.text = to_flag_value(&flag, value.text);
            values.insert(flag, value);
        }
    }
    Ok(values)
}

/// Splits the path of a list item, such as `cipher-suites.1`, into its key and index. Other paths have no index.
fn split_list_index(path: &str) -> (&str, Option<usize>) {
    if let Some((key, last_segment)) = path.rsplit_once('.')
        && let Ok(index) = last_segment.parse()
    {
        return (key, Some(index));
    }
    (path, None)
}

/// Returns the flag that is equivalent to a key in the file. Only the TLS settings are named differently.
fn flag_for_key(key: &str) -> String {
    match key.split_once('.') {
        Some(("peer-transport-security", name)) if name.starts_with("allowed-") => format!("peer-cert-{name}"),
        Some(("peer-transport-security", name)) => format!("peer-{name}"),
        Some(("client-transport-security", name)) if name.starts_with("allowed-") => format!("client-cert-{name}"),
        Some(("client-transport-security", name)) => name.to_owned(),
        _ => key.to_owned(),
    }
}

/// Converts a value in the file to the spelling that the flag accepts.
fn to_flag_value(flag: &str, text: String) -> String {
    if DURATION_FLAGS.contains(&flag.trim_start_matches("experimental-")) && text.parse::<u64>().is_ok() {
        return text + "ns";
    }
    // The file accepts `yes` and `no`, but a flag does not.
    match parse_boolean(&text) {
        Some(is_enabled) if is_boolean_flag(flag) => is_enabled.to_string(),
        _ => text,
    }
}

/// Whether etcd needs this setting as one comma-separated string, even in the config file.
fn must_be_comma_separated(flag: &str) -> bool {
    flag.ends_with("-urls") || matches!(flag, "initial-cluster" | "cors" | "host-whitelist")
}
