//! Rules for `etcd.settings`. etcd only logs a variable that it does not know, so a slip would go unseen.

use std::collections::BTreeMap;

use joinwright_model::etcd::{ELECTION_TIMEOUT_MS, HEARTBEAT_MS, known_flags, timing_is_allowed};
use joinwright_model::net::{EtcdUrl, parse_decimal};
use joinwright_model::versions::{EtcdVersion, NEWEST_ETCD_MINOR};
use joinwright_model::{Invalid, closest, suggest};

use crate::config::parsed::values::check_environment_value;
use crate::config::validate::nodes::{Hosts, refuse_repeats};
use crate::yaml::{At, Problems, Text};

/// Settings that are rendered, or that would undo what is, with where to make the change instead.
#[rustfmt::skip]
const RESERVED: &[(&[&str], &str)] = &[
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

const NUMBERS: &[&str] = &[
    "heartbeat-interval",
    "election-timeout",
    "quota-backend-bytes",
    "snapshot-count",
    "max-request-bytes",
    "max-txn-ops",
];

/// `--max-wals`, `max_wals` and `ETCD_MAX_WALS` are one setting.
fn flag_name(key: &str) -> String {
    let name = key.trim_start_matches('-').to_ascii_lowercase().replace('_', "-");
    name.strip_prefix("etcd-").unwrap_or(&name).to_owned()
}

pub fn validate(
    entries: &[(String, At<Text>)],
    version: Option<EtcdVersion>,
    hosts: &Hosts<'_>,
    problems: &mut Problems,
) -> BTreeMap<String, String> {
    refuse_repeats(
        entries.iter().map(|(key, value)| (flag_name(key), &value.place)),
        "setting",
        "Keep one.",
        problems,
    );
    let settings: BTreeMap<_, _> = entries.iter().map(|(key, value)| (flag_name(key), value)).collect();
    for (flag, value) in &settings {
        let checked = check_flag(flag, version).and_then(|()| check_value(flag, &value.value.0, hosts));
        problems.accept(&value.place, checked);
    }
    check_timing(&settings, problems);
    settings
        .into_iter()
        .map(|(flag, value)| (flag, value.value.0.clone()))
        .collect()
}

fn check_flag(flag: &str, version: Option<EtcdVersion>) -> Result<(), Invalid> {
    if let Some((_, advice)) = RESERVED.iter().find(|(flags, _)| flags.contains(&flag)) {
        return Err(Invalid::new("this contradicts the rendered etcd.conf", *advice));
    }
    let minor = version.map(|version| version.minor);
    if minor > Some(NEWEST_ETCD_MINOR) && flag.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Ok(());
    }
    let known = known_flags(minor);
    if known.contains(&flag) {
        return Ok(());
    }
    let renamed = [
        flag.trim_start_matches("experimental-").to_owned(),
        format!("experimental-{flag}"),
    ];
    let near = renamed
        .iter()
        .map(String::as_str)
        .find(|name| known.contains(name))
        .or_else(|| closest(flag, &known));
    let advice = suggest(near, "See `etcd --help`.");
    Err(Invalid::new(
        format!(
            "etcd{} has no such setting",
            minor.map_or(String::new(), |minor| format!(" 3.{minor}"))
        ),
        advice,
    ))
}

fn check_value(flag: &str, value: &str, hosts: &Hosts<'_>) -> Result<(), Invalid> {
    check_environment_value(value)?;
    if NUMBERS.contains(&flag) && parse_decimal::<u64>(value).is_none() {
        return Err(Invalid::new(
            "etcd does not start unless this is a plain number",
            "Write digits alone, with no unit.",
        ));
    }
    if flag == "listen-metrics-urls" {
        let advice = "Use an address that every member has, such as http://127.0.0.1:2381 or http://0.0.0.0:2381.";
        for url in value.split(',') {
            let endpoint = url.parse::<EtcdUrl>()?.endpoint;
            if endpoint.address().is_none() || !url.ends_with(&format!(":{}", endpoint.port)) {
                return Err(Invalid::new("etcd listens only on an IP address with a port", advice));
            }
        }
        if let Some(host) = hosts.mentioned_in(value) {
            return Err(Invalid::new(
                format!("this is {}'s address, but every member gets it", host.name()),
                advice,
            ));
        }
    }
    Ok(())
}

fn check_timing(settings: &BTreeMap<String, &At<Text>>, problems: &mut Problems) {
    let (heartbeat, election) = (settings.get("heartbeat-interval"), settings.get("election-timeout"));
    let Some(typed) = election.or(heartbeat) else { return };
    let number =
        |value: Option<&&At<Text>>, default: u64| value.map_or(Some(default), |value| parse_decimal(&value.value.0));
    let (Some(heartbeat), Some(election)) = (number(heartbeat, HEARTBEAT_MS), number(election, ELECTION_TIMEOUT_MS))
    else {
        return;
    };
    if !timing_is_allowed(heartbeat, election) {
        let message =
            format!("etcd does not start with a heartbeat of {heartbeat} ms and an election timeout of {election} ms");
        problems.error(
            &typed.place,
            message,
            "Make election-timeout at least five times heartbeat-interval, and at most 50000.",
        );
    }
}
