//! Values that etcd refuses, or that put the data at risk.

use std::collections::BTreeSet;

use super::{Config, Remark, Topic};
use crate::net::EtcdUrl;
use crate::report::Status::{Fail, Warn};

const LISTEN: [&str; 4] = [
    "listen-peer-urls",
    "listen-client-urls",
    "listen-client-http-urls",
    "listen-metrics-urls",
];

/// In milliseconds.
pub fn timing_is_allowed(heartbeat: u64, election_timeout: u64) -> bool {
    heartbeat > 0 && election_timeout / 5 >= heartbeat && election_timeout <= 50_000
}

/// What stands between the scheme and the port; `None` unless it has both, and no path.
fn host_of(url: &str) -> Option<&str> {
    let (host, port) = url
        .strip_prefix("https://")
        .or(url.strip_prefix("http://"))?
        .rsplit_once(':')?;
    port.parse::<u16>().ok().map(|_| host.trim_matches(['[', ']']))
}

impl Config {
    /// Everything that is wrong. etcd reads the initial cluster only at its first start.
    pub fn audit(&self, is_first_start: bool) -> Vec<Remark> {
        let first_start = self.initial_cluster().filter(|_| is_first_start);
        self.remarks
            .iter()
            .cloned()
            .chain(self.urls())
            .chain(first_start)
            .chain(self.timing())
            .chain(self.risks())
            .collect()
    }

    fn urls(&self) -> Vec<Remark> {
        let mut remarks = Vec::new();
        for flag in LISTEN
            .into_iter()
            .chain(["initial-advertise-peer-urls", "advertise-client-urls"])
        {
            let Some(value) = self.get(flag) else { continue };
            let mut remark = |status, summary, advice| {
                let topic = if status == Warn { Topic::Tls } else { Topic::Urls };
                remarks.push(Remark::new(status, summary, &[&value.place], advice).about(topic));
            };
            for url in self
                .list(flag)
                .into_iter()
                .filter(|url| !url.starts_with("unix") && !url.contains("$("))
            {
                let Some(host) = host_of(url) else {
                    remark(
                        Fail,
                        format!("{flag} has something that is not a URL"),
                        "Write SCHEME://HOST:PORT, and no path.",
                    );
                    continue;
                };
                let address = host
                    .split('%')
                    .next()
                    .and_then(|host| host.parse::<std::net::IpAddr>().ok());
                let is_local = address.map_or(host == "localhost", |address| address.is_loopback());
                if LISTEN.contains(&flag) && address.is_none() && !is_local {
                    remark(
                        Fail,
                        format!("etcd listens only on an IP address, and {flag} has {host}"),
                        "Write the address.",
                    );
                } else if LISTEN[..3].contains(&flag) && url.starts_with("http:") && !is_local {
                    remark(
                        Warn,
                        format!("etcd listens on {url} without TLS"),
                        "Use https, with client certificates.",
                    );
                }
            }
        }
        if let (Some(listens), None) = (self.get("listen-client-urls"), self.get("advertise-client-urls"))
            && !self.is_partial
        {
            // Only the command line insists on it.
            let status = if self.is_from_file { Warn } else { Fail };
            let summary = "listen-client-urls is set without advertise-client-urls";
            remarks.push(Remark::new(status, summary, &[&listens.place], "Set both.").about(Topic::Urls));
        }
        remarks
    }

    fn initial_cluster(&self) -> Option<Remark> {
        let value = self.get("initial-cluster").filter(|value| !value.text.contains("$("))?;
        let fail = |summary: String, advice| {
            Some(Remark::new(Fail, summary, &[&value.place], advice).about(Topic::InitialCluster))
        };
        let mut own = BTreeSet::new();
        for entry in value.text.split(',').filter(|entry| !entry.is_empty()) {
            match entry
                .split_once('=')
                .filter(|(_, url)| host_of(url.trim()).is_some() || url.starts_with("unix"))
            {
                Some((name, url)) => own.extend((name == self.name()).then(|| url.trim())),
                None => {
                    let advice = "Write NAME=URL for each member, with commas between, and close any quote.";
                    return fail("initial-cluster is cut short or malformed".to_owned(), advice);
                }
            }
        }
        let advertised: BTreeSet<_> = self.list("initial-advertise-peer-urls").into_iter().collect();
        // etcd resolves names before it compares.
        let is_address = |url: &&str| url.parse::<EtcdUrl>().is_ok_and(|url| url.endpoint.address().is_some());
        if self.is_partial && self.get("name").is_none() {
            None
        } else if own.is_empty() {
            fail(
                format!("initial-cluster lacks this member's name, {}", self.name()),
                "Make the two agree.",
            )
        } else if !advertised.is_empty() && own != advertised && own.union(&advertised).all(is_address) {
            let summary = format!(
                "initial-cluster has another URL for {} than initial-advertise-peer-urls",
                self.name()
            );
            fail(summary, "Make the two agree.")
        } else {
            None
        }
    }

    fn timing(&self) -> Option<Remark> {
        let places = ["heartbeat-interval", "election-timeout"].map(|flag| self.get(flag).map(|value| &value.place));
        if self.is_partial && places.contains(&None) {
            return None;
        }
        let is_allowed = self
            .heartbeat()
            .zip(self.election_timeout())
            .is_some_and(|(a, b)| timing_is_allowed(a, b));
        let advice = "Write both as plain milliseconds, with the timeout at least five heartbeats and at most 50000.";
        let places: Vec<_> = places.into_iter().flatten().collect();
        (!is_allowed).then(|| {
            Remark::new(
                Fail,
                "etcd refuses this heartbeat and election timeout",
                &places,
                advice,
            )
        })
    }

    fn risks(&self) -> impl Iterator<Item = Remark> {
        let risks = [
            (
                "force-new-cluster",
                true,
                Fail,
                "at its next start, this member drops all the others",
            ),
            ("unsafe-no-fsync", true, Warn, "a power cut loses acknowledged writes"),
            (
                "strict-reconfig-check",
                false,
                Warn,
                "etcd accepts a change of members that loses the quorum",
            ),
        ];
        risks.into_iter().filter_map(|(flag, risky, status, effect)| {
            let value = self
                .get(flag)
                .filter(|value| crate::systemd::boolean(&value.text) == Some(risky))?;
            Some(Remark::new(
                status,
                format!("{flag} is {risky}: {effect}"),
                &[&value.place],
                "Remove that setting.",
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::config::tests::{read, shown};

    fn audit(variables: &str, is_first_start: bool) -> String {
        shown(&read("etcd", variables).unwrap().audit(is_first_start)).join("\n")
    }

    #[test]
    fn an_open_quote_in_the_initial_cluster_matters_only_at_the_first_start() {
        let variables = "ETCD_NAME=a\nETCD_INITIAL_CLUSTER=\"a=http://a:2380,b=http://b\nETCD_X=\"y\"";
        assert_eq!(
            audit(variables, true),
            "fail initial-cluster is cut short or malformed @ env:2"
        );
        assert_eq!(audit(variables, false), "");
    }

    #[test]
    fn each_refused_or_risky_value_is_placed() {
        let cases = [
            (
                "ETCD_LISTEN_PEER_URLS=https://alpha:2380",
                "fail etcd listens only on an IP address",
            ),
            (
                "ETCD_LISTEN_PEER_URLS=https://192.0.2.1",
                "fail listen-peer-urls has something that is not a URL",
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
        for (variable, remark) in cases {
            let found = audit(variable, true);
            assert!(
                found.starts_with(remark) && found.ends_with("@ env:1") && !found.contains('\n'),
                "{found}"
            );
        }
        assert_eq!(
            audit(
                "ETCD_LISTEN_METRICS_URLS=http://0.0.0.0:2381\nETCD_HEARTBEAT_INTERVAL=200",
                true
            ),
            ""
        );
    }
}
