//! Validates `etcd.settings`, which become environment variables in etcd.conf.
//!
//! Without these checks a typo would go unnoticed, because etcd merely logs an unknown variable and starts anyway.

use std::collections::BTreeMap;

use joinwright_model::etcd::{DEFAULT_ELECTION_TIMEOUT_MS, DEFAULT_HEARTBEAT_MS, is_valid_timing, known_flags};
use joinwright_model::net::{EtcdUrl, parse_decimal};
use joinwright_model::versions::{EtcdVersion, NEWEST_ETCD_MINOR};
use joinwright_model::{InvalidValue, closest_match, did_you_mean_or};

use crate::config::parsed::check_environment_value;
use crate::config::validate::duplicates::report_duplicates;
use crate::config::validate::node_entries::NodeEntries;
use crate::yaml::{Located, Problems, Text};

/// Flags that joinwright sets itself, or that would undo its settings. Each group has advice on what to do instead.
#[rustfmt::skip]
const RESERVED_FLAGS: &[(&[&str], &str)] = &[
    (&["name"], "Set `etcd.name` on the node."),
    (&["data-dir"], "Set `etcd.dataDir`."),
    (&["initial-cluster-token"], "Set `etcd.token`."),
    (
        &["initial-cluster", "initial-cluster-state", "initial-advertise-peer-urls", "advertise-client-urls",
            "listen-peer-urls", "listen-client-urls", "listen-client-http-urls", "discovery", "discovery-srv",
            "discovery-endpoints", "discovery-token", "discovery-password", "discovery-user", "proxy"],
        "Remove it: members and their URLs come from `nodes`.",
    ),
    (
        &["cert-file", "key-file", "trusted-ca-file", "client-cert-auth", "auto-tls", "peer-cert-file", "peer-key-file",
            "peer-trusted-ca-file", "peer-client-cert-auth", "peer-auto-tls"],
        "Remove it. To use your own etcd CA, put it in the secrets folder.",
    ),
    (&["enable-grpc-gateway"], "Remove it: the agent talks to etcd through that gateway."),
    (&["config-file"], "Remove it: with a config file, etcd ignores all of etcd.conf."),
    (&["force-new-cluster"], "Remove it: every member would split off into a cluster of its own."),
];

/// Flags whose value must be an integer without a unit.
const INTEGER_FLAGS: &[&str] = &[
    "heartbeat-interval",
    "election-timeout",
    "quota-backend-bytes",
    "snapshot-count",
    "max-request-bytes",
    "max-txn-ops",
];

/// Returns the settings by flag name. Without a `version`, the flags of every known etcd release are accepted.
pub fn validate(
    entries: &[(String, Located<Text>)],
    version: Option<EtcdVersion>,
    nodes: &NodeEntries<'_>,
    problems: &mut Problems,
) -> BTreeMap<String, String> {
    let flags = entries.iter().map(|(key, value)| (flag_name(key), &value.location));
    report_duplicates(flags, "setting", "Keep one of the two.", problems);

    let settings: BTreeMap<_, _> = entries.iter().map(|(key, value)| (flag_name(key), value)).collect();
    for (flag, value) in &settings {
        if let Err(invalid) = check_flag(flag, version).and_then(|()| check_value(flag, value.as_str(), nodes)) {
            problems.add_invalid(&value.location, invalid);
        }
    }
    check_timing(&settings, problems);

    settings
        .into_iter()
        .map(|(flag, value)| (flag, value.as_str().to_owned()))
        .collect()
}

/// Normalises a key: `--max-wals`, `max_wals` and `ETCD_MAX_WALS` all become `max-wals`.
fn flag_name(key: &str) -> String {
    let name = key.trim_start_matches('-').to_ascii_lowercase().replace('_', "-");
    name.strip_prefix("etcd-").unwrap_or(&name).to_owned()
}

/// Checks that the flag is not reserved, and that this version of etcd has it.
fn check_flag(flag: &str, version: Option<EtcdVersion>) -> Result<(), InvalidValue> {
    if let Some((_, advice)) = RESERVED_FLAGS.iter().find(|(flags, _)| flags.contains(&flag)) {
        return Err(InvalidValue::new("this contradicts the rendered etcd.conf", *advice));
    }

    // An etcd release that is too new for joinwright to know may have any flag.
    let minor = version.map(|version| version.minor);
    let is_newer_etcd = minor.is_some_and(|minor| minor > NEWEST_ETCD_MINOR);
    if is_newer_etcd && flag.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Ok(());
    }

    let known = known_flags(minor);
    if known.contains(&flag) {
        return Ok(());
    }
    let message = match minor {
        Some(minor) => format!("etcd 3.{minor} has no such setting"),
        None => "etcd has no such setting".to_owned(),
    };
    Err(InvalidValue::new(message, unknown_flag_advice(flag, &known)))
}

/// Suggests the known flag that the user probably meant.
fn unknown_flag_advice(flag: &str, known: &[&str]) -> String {
    // A flag loses the prefix `experimental-` in the release in which it becomes stable.
    let stable_name = flag.trim_start_matches("experimental-");
    let experimental_name = format!("experimental-{flag}");

    let suggestion = if known.contains(&stable_name) {
        Some(stable_name)
    } else if known.contains(&experimental_name.as_str()) {
        Some(experimental_name.as_str())
    } else {
        closest_match(flag, known)
    };
    did_you_mean_or(suggestion, "See `etcd --help`.")
}

fn check_value(flag: &str, value: &str, nodes: &NodeEntries<'_>) -> Result<(), InvalidValue> {
    check_environment_value(value)?;
    if INTEGER_FLAGS.contains(&flag) && parse_decimal::<u64>(value).is_none() {
        return Err(InvalidValue::new(
            "etcd does not start unless this is a plain number",
            "Write only digits, with no unit.",
        ));
    }
    if flag == "listen-metrics-urls" {
        check_metrics_urls(value, nodes)?;
    }
    Ok(())
}

/// Checks that every member can listen on each URL in a comma-separated list.
fn check_metrics_urls(urls: &str, nodes: &NodeEntries<'_>) -> Result<(), InvalidValue> {
    let advice = "Use an address that every member has, such as http://127.0.0.1:2381 or http://0.0.0.0:2381.";
    for url in urls.split(',') {
        let endpoint = url.parse::<EtcdUrl>()?.endpoint;
        let has_explicit_port = url.ends_with(&format!(":{}", endpoint.port));
        if endpoint.address().is_none() || !has_explicit_port {
            return Err(InvalidValue::new(
                "etcd listens only on an IP address with a port",
                advice,
            ));
        }
    }
    if let Some(node) = nodes.find_by_address_in_text(urls) {
        let message = format!("this is {}'s address, but the setting is for every member", node.name());
        return Err(InvalidValue::new(message, advice));
    }
    Ok(())
}

/// Checks that etcd accepts the combination of heartbeat interval and election timeout.
fn check_timing(settings: &BTreeMap<String, &Located<Text>>, problems: &mut Problems) {
    let heartbeat = settings.get("heartbeat-interval").copied();
    let election = settings.get("election-timeout").copied();
    let Some(setting_to_report) = election.or(heartbeat) else {
        return;
    };

    if let Some(heartbeat_ms) = milliseconds_or(heartbeat, DEFAULT_HEARTBEAT_MS)
        && let Some(election_ms) = milliseconds_or(election, DEFAULT_ELECTION_TIMEOUT_MS)
        && !is_valid_timing(heartbeat_ms, election_ms)
    {
        problems.add_error(
            &setting_to_report.location,
            format!(
                "etcd does not start with a heartbeat of {heartbeat_ms} ms and an election timeout of {election_ms} ms"
            ),
            "Make election-timeout at least five times heartbeat-interval, and at most 50000.",
        );
    }
}

/// Parses the setting, or returns `default` if it is not set. Returns `None` if the setting is not a number.
fn milliseconds_or(setting: Option<&Located<Text>>, default: u64) -> Option<u64> {
    match setting {
        Some(text) => parse_decimal(text.as_str()),
        None => Some(default),
    }
}
