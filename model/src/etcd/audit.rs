//! Finds values in etcd's settings that etcd refuses, or that put its data at risk.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::config::EtcdConfig;
use super::problem::{ConfigProblem, ProblemTopic};
use crate::net::EtcdUrl;
use crate::report::Status::{self, Fail, Warn};
use crate::systemd::parse_boolean;
use crate::text_file::FileLocation;

/// etcd requires the election timeout to be at least this many heartbeat intervals.
const MIN_HEARTBEATS_PER_ELECTION_TIMEOUT: u64 = 5;
const MAX_ELECTION_TIMEOUT_MS: u64 = 50_000;

/// The settings whose value is a list of URLs.
const URL_FLAGS: [&str; 6] = [
    "listen-peer-urls",
    "listen-client-urls",
    "listen-client-http-urls",
    "listen-metrics-urls",
    "initial-advertise-peer-urls",
    "advertise-client-urls",
];

/// A boolean setting for which one of the two values endangers the cluster.
struct RiskySetting {
    flag: &'static str,
    risky_value: bool,
    status: Status,
    consequence: &'static str,
}

const RISKY_SETTINGS: [RiskySetting; 3] = [
    RiskySetting {
        flag: "force-new-cluster",
        risky_value: true,
        status: Fail,
        consequence: "at its next start, this member removes all other members",
    },
    RiskySetting {
        flag: "unsafe-no-fsync",
        risky_value: true,
        status: Warn,
        consequence: "a power cut loses acknowledged writes",
    },
    RiskySetting {
        flag: "strict-reconfig-check",
        risky_value: false,
        status: Warn,
        consequence: "etcd accepts membership changes that lose the quorum",
    },
];

/// Whether etcd accepts this combination of `heartbeat-interval` and `election-timeout`.
pub fn is_valid_timing(heartbeat_ms: u64, election_timeout_ms: u64) -> bool {
    heartbeat_ms > 0
        && election_timeout_ms / MIN_HEARTBEATS_PER_ELECTION_TIMEOUT >= heartbeat_ms
        && election_timeout_ms <= MAX_ELECTION_TIMEOUT_MS
}

impl EtcdConfig {
    /// Returns the problems that were found while loading the settings, and then the problems in their values.
    ///
    /// `initial-cluster` is only checked if `is_first_start`, because etcd ignores it on later starts.
    pub fn find_problems(&self, is_first_start: bool) -> Vec<ConfigProblem> {
        let mut problems = self.problems.clone();
        problems.extend(self.check_urls());
        problems.extend(self.check_client_urls_are_advertised());
        if is_first_start {
            problems.extend(self.check_initial_cluster());
        }
        problems.extend(self.check_timing());
        problems.extend(self.check_risky_settings());
        problems
    }

    fn check_urls(&self) -> Vec<ConfigProblem> {
        let mut problems = Vec::new();
        for flag in URL_FLAGS {
            let Some(value) = self.get(flag) else { continue };
            for url in self.list(flag) {
                problems.extend(check_url(flag, url, &value.location));
            }
        }
        problems
    }

    fn check_client_urls_are_advertised(&self) -> Option<ConfigProblem> {
        let listen_urls = self.get("listen-client-urls")?;
        // If one of etcd's settings files could not be read, it may set the missing URLs.
        if self.get("advertise-client-urls").is_some() || self.may_have_unread_settings {
            return None;
        }

        // etcd enforces this for flags and variables, but not for a config file.
        let status = if self.is_from_file { Warn } else { Fail };
        let summary = "listen-client-urls is set without advertise-client-urls";
        Some(ConfigProblem::new(status, summary, &[&listen_urls.location], "Set both.").with_topic(ProblemTopic::Urls))
    }

    /// Checks that `initial-cluster` is well formed, and lists this member with the peer URLs that it advertises.
    fn check_initial_cluster(&self) -> Option<ConfigProblem> {
        let value = self.get("initial-cluster")?;
        if has_unexpanded_variable(&value.text) {
            return None;
        }
        let failure = |summary: &str, advice: &str| {
            ConfigProblem::new(Fail, summary, &[&value.location], advice).with_topic(ProblemTopic::InitialCluster)
        };

        let name = self.name();
        let Some(listed_urls) = peer_urls_of_member(&value.text, name) else {
            return Some(failure(
                "initial-cluster is cut short or malformed",
                "Write NAME=URL for each member, separated by commas, and close any open quote.",
            ));
        };
        // A settings file that could not be read may set the name.
        if self.may_have_unread_settings && self.get("name").is_none() {
            return None;
        }
        if listed_urls.is_empty() {
            return Some(failure(
                &format!("initial-cluster lacks this member's name, {name}"),
                "Use the same name in `name` and in `initial-cluster`.",
            ));
        }

        let advertised_urls: BTreeSet<_> = self.list("initial-advertise-peer-urls").into_iter().collect();
        if advertised_urls.is_empty() || listed_urls == advertised_urls {
            return None;
        }
        // etcd resolves DNS names before it compares the URLs, so only different addresses are certainly a mistake.
        if !listed_urls.union(&advertised_urls).all(|url| has_ip_address(url)) {
            return None;
        }
        Some(failure(
            &format!("initial-cluster and initial-advertise-peer-urls have different URLs for {name}"),
            "Use the same URLs in both settings.",
        ))
    }

    fn check_timing(&self) -> Option<ConfigProblem> {
        let mut locations = Vec::new();
        for flag in ["heartbeat-interval", "election-timeout"] {
            match self.get(flag) {
                Some(value) => locations.push(&value.location),
                // A settings file that could not be read may set this flag.
                None if self.may_have_unread_settings => return None,
                None => {}
            }
        }

        if let Some(heartbeat_ms) = self.heartbeat_ms()
            && let Some(election_timeout_ms) = self.election_timeout_ms()
            && is_valid_timing(heartbeat_ms, election_timeout_ms)
        {
            return None;
        }
        Some(ConfigProblem::new(
            Fail,
            "etcd refuses this heartbeat and election timeout",
            &locations,
            "Write both as plain milliseconds, with the timeout at least five heartbeats and at most 50000.",
        ))
    }

    fn check_risky_settings(&self) -> Vec<ConfigProblem> {
        let mut problems = Vec::new();
        for risk in RISKY_SETTINGS {
            if let Some(value) = self.get(risk.flag)
                && parse_boolean(&value.text) == Some(risk.risky_value)
            {
                let summary = format!("{} is {}: {}", risk.flag, risk.risky_value, risk.consequence);
                problems.push(ConfigProblem::new(
                    risk.status,
                    summary,
                    &[&value.location],
                    "Remove that setting.",
                ));
            }
        }
        problems
    }
}

/// Checks one URL in the value of `flag`, which is one of `URL_FLAGS`.
fn check_url(flag: &str, url: &str, location: &FileLocation) -> Option<ConfigProblem> {
    if is_unix_socket(url) || has_unexpanded_variable(url) {
        return None;
    }
    let Some(host) = url_host(url) else {
        let summary = format!("{flag} has a value that is not a valid URL");
        let advice = "Write SCHEME://HOST:PORT, without a path.";
        return Some(ConfigProblem::new(Fail, summary, &[location], advice).with_topic(ProblemTopic::Urls));
    };

    let host_without_zone = host.split('%').next().unwrap_or_default();
    let address = host_without_zone.parse::<IpAddr>().ok();
    let is_loopback = host == "localhost" || address.is_some_and(|address| address.is_loopback());
    if !flag.starts_with("listen-") || is_loopback {
        return None;
    }

    if address.is_none() {
        let summary = format!("etcd listens only on an IP address, and {flag} has {host}");
        return Some(
            ConfigProblem::new(Fail, summary, &[location], "Write the address.").with_topic(ProblemTopic::Urls),
        );
    }
    if url.starts_with("http:") && flag != "listen-metrics-urls" {
        let summary = format!("etcd listens on {url} without TLS");
        let advice = "Use https, with client certificates.";
        return Some(ConfigProblem::new(Warn, summary, &[location], advice).with_topic(ProblemTopic::Tls));
    }
    None
}

/// Returns the URLs that the value of `initial-cluster` gives for one member, or `None` if any entry is malformed.
fn peer_urls_of_member<'a>(initial_cluster: &'a str, member_name: &str) -> Option<BTreeSet<&'a str>> {
    let mut urls = BTreeSet::new();
    for entry in initial_cluster.split(',').filter(|entry| !entry.is_empty()) {
        let (name, url) = entry.split_once('=')?;
        if url_host(url.trim()).is_none() && !is_unix_socket(url) {
            return None;
        }
        if name == member_name {
            urls.insert(url.trim());
        }
    }
    Some(urls)
}

/// Returns the host of a URL, or `None` unless the URL is exactly `http://HOST:PORT` or `https://HOST:PORT`.
fn url_host(url: &str) -> Option<&str> {
    let host_and_port = url.strip_prefix("https://").or(url.strip_prefix("http://"))?;
    let (host, port) = host_and_port.rsplit_once(':')?;
    port.parse::<u16>().ok()?;
    Some(host.trim_matches(['[', ']']))
}

fn has_ip_address(url: &str) -> bool {
    url.parse::<EtcdUrl>().is_ok_and(|url| url.endpoint.address().is_some())
}

fn is_unix_socket(url: &str) -> bool {
    url.starts_with("unix")
}

/// Whether the text has a `$(NAME)` that the kubelet fills in for a static pod, so its final value is not known.
fn has_unexpanded_variable(text: &str) -> bool {
    text.contains("$(")
}

#[cfg(test)]
mod tests {
    use super::super::testing::{describe_problems, load_config};

    fn audit(environment: &str, is_first_start: bool) -> String {
        let config = load_config("etcd", environment).unwrap();
        describe_problems(&config.find_problems(is_first_start)).join("\n")
    }

    #[test]
    fn an_open_quote_in_the_initial_cluster_matters_only_at_the_first_start() {
        let environment = "ETCD_NAME=a\nETCD_INITIAL_CLUSTER=\"a=http://a:2380,b=http://b\nETCD_X=\"y\"";
        assert_eq!(
            audit(environment, true),
            "fail initial-cluster is cut short or malformed @ env:2"
        );
        assert_eq!(audit(environment, false), "");
    }

    #[test]
    fn each_refused_or_risky_value_gives_one_problem_with_its_line() {
        let cases = [
            (
                "ETCD_LISTEN_PEER_URLS=https://alpha:2380",
                "fail etcd listens only on an IP address",
            ),
            (
                "ETCD_LISTEN_PEER_URLS=https://192.0.2.1",
                "fail listen-peer-urls has a value that is not a valid URL",
            ),
            (
                "ETCD_LISTEN_PEER_URLS=http://[::]:2380",
                "warn etcd listens on http://[::]:2380 without TLS",
            ),
            (
                "ETCD_LISTEN_CLIENT_URLS=http://localhost:1",
                "fail listen-client-urls is set without",
            ),
            (
                "ETCD_INITIAL_CLUSTER=a=http://a:1",
                "fail initial-cluster lacks this member's name, default",
            ),
            ("ETCD_HEARTBEAT_INTERVAL=201", "fail etcd refuses this heartbeat"),
            ("ETCD_FORCE_NEW_CLUSTER=true", "fail force-new-cluster is true"),
        ];
        for (environment, expected_start) in cases {
            let problems = audit(environment, true);
            assert!(problems.starts_with(expected_start), "{problems}");
            assert!(problems.ends_with("@ env:1"), "{problems}");
            assert!(!problems.contains('\n'), "{problems}");
        }
    }

    #[test]
    fn metrics_without_tls_and_the_longest_heartbeat_are_allowed() {
        let environment = "ETCD_LISTEN_METRICS_URLS=http://0.0.0.0:2381\nETCD_HEARTBEAT_INTERVAL=200";
        assert_eq!(audit(environment, true), "");
    }
}
