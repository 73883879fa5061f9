//! The members that the files set up: what they say of the cluster file, and whether they fit together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use joinwright_model::etcd::{Config, Topic, variable_of};
use joinwright_model::net::EtcdUrl;
use joinwright_model::report::Status::{Fail, Warn};
use joinwright_model::systemd::boolean;
use joinwright_model::text_file::{Located, Place};
use joinwright_model::{count, join, ports};

use super::findings::{ADOPTION, CLIENTS, CONFIG, DISAGREEMENT, INITIAL_CLUSTER, PLACEHOLDER, REPEATS, TLS, URLS};
use super::state::candidates::is_placeholder;
use super::state::hosts::{CONTROL_PLANE, ETCD};
use super::{Knowledge, Source};

/// Settings are judged as by this release, where no image names one. It is the one that kubeadm 1.34 runs.
pub const USUAL_MINOR: u32 = 6;
/// The rendered etcd.conf has its own.
#[rustfmt::skip]
const RENDERED: [&str; 10] = [
    "name", "data-dir", "initial-cluster", "initial-cluster-state", "initial-cluster-token", "initial-advertise-peer-urls",
    "advertise-client-urls", "listen-peer-urls", "listen-client-urls", "config-file",
];

const RENDERED_TLS: [&str; 3] = ["cert-file", "key-file", "trusted-ca-file"];
/// Switches that a cluster file cannot set, with the value that a rendered member has.
#[rustfmt::skip]
const RENDERED_SWITCHES: [(&str, bool); 7] = [
    ("client-cert-auth", true), ("peer-client-cert-auth", true), ("enable-grpc-gateway", true),
    ("auto-tls", false), ("peer-auto-tls", false), ("force-new-cluster", false), ("proxy", false),
];
const PEER_URLS: &str = "initial-advertise-peer-urls";
const CLIENT_URLS: &str = "advertise-client-urls";

pub struct Member {
    pub config: Config,
    pub source: Source,
    pub runner: Runner,
}

/// What starts a member.
#[derive(Clone)]
pub enum Runner {
    /// The data directory is the host's.
    Pod { data_dir: Option<String> },
    /// `absent` has the files that the unit reads and that were not given.
    Unit {
        working_directory: Option<String>,
        absent: Vec<String>,
    },
    /// Only its settings were given.
    Unknown,
}

/// A program with a list of etcd's endpoints.
pub struct Client {
    pub name: &'static str,
    pub urls: Vec<String>,
    pub place: Place,
}

/// `None` for one that names no other host than the caller's.
fn host_of(url: &str) -> Option<String> {
    let endpoint = url.parse::<EtcdUrl>().ok()?.endpoint;
    let is_local = endpoint.is_loopback() || endpoint.address().is_some_and(|it| it.is_unspecified());
    (!is_local).then(|| endpoint.host.to_string())
}

impl Member {
    fn is_pod(&self) -> bool {
        matches!(self.runner, Runner::Pod { .. })
    }

    /// The files that were not given, and that may hold any setting that the others lack.
    fn absent_files(&self) -> Option<String> {
        match &self.runner {
            _ if self.config.is_from_file() => None,
            Runner::Unit { absent, .. } if !absent.is_empty() => Some(absent.join(" or ")),
            Runner::Unknown => Some("etcd's unit".to_owned()),
            _ => None,
        }
    }

    /// Refuses to take etcd's default for a flag that an absent file may set. The error says where to look.
    fn require(&self, flag: &str) -> Result<(), String> {
        match self.absent_files() {
            Some(files) if self.config.get(flag).is_none() => Err(format!(
                "its {}; look in {files}, which is not among the files",
                variable_of(flag)
            )),
            _ => Ok(()),
        }
    }

    fn name(&self) -> Result<String, String> {
        self.require("name").map(|()| self.config.name().to_owned())
    }

    fn data_dir(&self) -> Result<String, String> {
        self.require("data-dir")?;
        self.absolute(&self.config.data_dir())
    }

    fn absolute(&self, path: &str) -> Result<String, String> {
        match &self.runner {
            _ if path.starts_with('/') => Ok(path.to_owned()),
            Runner::Unit {
                working_directory: Some(folder),
                ..
            } => {
                let whole: std::path::PathBuf = Path::new(folder).join(path).components().collect();
                Ok(whole.display().to_string())
            }
            _ => Err(format!(
                "{path} is relative to etcd's working directory, which no file gives"
            )),
        }
    }

    /// The settings that a rendered member would not have by itself.
    fn own_settings(&self) -> impl Iterator<Item = (&str, &Located)> {
        self.config.settings().filter(|(flag, value)| {
            let is_as_rendered = boolean(&value.text).is_some_and(|is_on| RENDERED_SWITCHES.contains(&(flag, is_on)));
            !RENDERED.contains(flag) && !value.text.is_empty() && !is_as_rendered
        })
    }

    fn place(&self, flag: &str) -> Place {
        self.config
            .get(flag)
            .map_or(self.source.file.place(0), |it| it.place.clone())
    }

    /// Each sound entry's name and URL.
    fn initial_cluster(&self) -> BTreeSet<(&str, &str)> {
        let entries = self
            .config
            .list("initial-cluster")
            .into_iter()
            .filter_map(|entry| entry.split_once('='));
        entries.filter(|(_, url)| url.matches(':').count() > 1).collect()
    }
}

fn audit(member: &Member, known: &mut Knowledge) {
    let mut open = Vec::new();
    for (flag, value) in member
        .config
        .settings()
        .filter(|(_, value)| !member.is_pod() && is_placeholder(&value.text))
    {
        known
            .findings
            .add(PLACEHOLDER, Fail, &value.place, format!("{flag} is a placeholder"));
        open.push(&value.place);
    }
    let remarks = member
        .config
        .audit(true)
        .into_iter()
        .chain(member.config.slips.iter().cloned());
    for mut remark in remarks.filter(|it| !it.places.iter().any(|place| open.contains(&place))) {
        remark.places.dedup();
        let topic = match remark.topic {
            Topic::InitialCluster => INITIAL_CLUSTER,
            Topic::Urls => URLS,
            Topic::Tls => TLS,
            Topic::Repeats => REPEATS,
            Topic::Other => {
                let release = if member.is_pod() {
                    String::new()
                } else {
                    format!(" (as of 3.{USUAL_MINOR})")
                };
                remark.summary += &format!("{release}. {}", remark.advice);
                CONFIG
            }
        };
        known
            .findings
            .add(topic, remark.status, join(&remark.places, ", "), remark.summary);
    }
}

/// A member that joined later rightly lists those of its day, so only the founders are compared.
fn compare_initial_clusters(members: &[Member], known: &mut Knowledge) {
    let is_founder = |it: &&Member| {
        !it.is_pod()
            && it.config.get("initial-cluster").is_some()
            && it.config.text("initial-cluster-state") != Some("existing")
    };
    let mut lists: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for member in members.iter().filter(is_founder) {
        lists
            .entry(member.initial_cluster())
            .or_default()
            .push(member.place("initial-cluster"));
    }
    let Some((usual, places)) = lists.iter().max_by_key(|(list, places)| (places.len(), list.len())) else {
        return;
    };
    for (list, others) in lists.iter().filter(|(list, _)| *list != usual) {
        let names: BTreeSet<_> = list.symmetric_difference(usual).map(|(name, _)| name).collect();
        let what = format!("it differs from {} in {}", join(places, " and "), join(names, ", "));
        known.findings.add(INITIAL_CLUSTER, Fail, join(others, ", "), what);
    }
}

/// Returns its host.
fn claim(member: &Member, known: &mut Knowledge) -> usize {
    let config = &member.config;
    let place = member.place("name");
    let flags = [PEER_URLS, CLIENT_URLS, "listen-peer-urls"];
    let own = member
        .initial_cluster()
        .into_iter()
        .filter(|(name, _)| *name == config.name())
        .map(|it| it.1);
    let words: Vec<_> = flags
        .iter()
        .flat_map(|flag| config.list(flag).first().copied())
        .chain(own)
        .filter_map(host_of)
        .collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let index = known.hosts.of(&member.source, &words, &member.place(PEER_URLS));
    let index = index.unwrap_or_else(|| known.hosts.add(&place));
    known
        .cluster
        .say("etcd.mode", if member.is_pod() { "stacked" } else { "systemd" }, &place);
    known.hosts.say(index, ETCD, true, &place);
    if let Runner::Pod { data_dir } = &member.runner {
        known.hosts.hint(index, CONTROL_PLANE, true, &place);
        known.hosts.call(index, config.name(), &place);
        if let Some(folder) = data_dir.as_deref().filter(|it| *it != "/var/lib/etcd") {
            known.cluster.say(
                "kubeadm.clusterConfiguration.etcd.local.dataDir",
                folder,
                &member.place("data-dir"),
            );
        }
        return index;
    }
    for (key, flag, value) in [
        ("etcd.name", "name", member.name()),
        ("etcd.dataDir", "data-dir", member.data_dir()),
    ] {
        match value {
            Ok(value) => known.hosts.say(index, key, value, &member.place(flag)),
            Err(why) => known.hosts.all[index].claims.explain_absence(key, why),
        }
    }
    match (
        config.get("initial-cluster-token"),
        member.require("initial-cluster-token"),
        &member.runner,
    ) {
        (Some(token), ..) => known.cluster.say("etcd.token", token.text.as_str(), &token.place),
        (None, Err(why), Runner::Unit { .. }) => known.cluster.explain_absence("etcd.token", why),
        _ => known.cluster.hint("etcd.token", "etcd-cluster", &place),
    }
    claim_settings(member, &words, known);
    audit_urls(member, known);
    index
}

/// `own_names` are the member's names and addresses. A setting that has one cannot be every member's.
fn claim_settings(member: &Member, own_names: &[&str], known: &mut Knowledge) {
    for (flag, Located { text, place }) in member.own_settings() {
        let value = if flag == "wal-dir" {
            member.absolute(text)
        } else {
            Ok(text.clone())
        };
        match value {
            // Each member has its own, so these are no disagreement.
            _ if RENDERED_TLS.contains(&flag.trim_start_matches("peer-")) => {
                known
                    .findings
                    .left_out(place, format!("etcd's {flag}, since joinwright renders its own"));
            }
            _ if flag.ends_with("-file") || own_names.iter().any(|name| text.contains(name)) => {
                known.findings.left_out(place, format!("etcd's {flag}"));
            }
            Ok(value) => known
                .cluster
                .add(vec!["etcd".into(), "settings".into(), flag.into()], value, place),
            Err(why) => known.findings.left_out(place, format!("etcd's {flag}, since {why}")),
        }
    }
}

/// Warns of each advertised URL that is not the one that would be rendered.
fn audit_urls(member: &Member, known: &mut Knowledge) {
    let config = &member.config;
    let urls = [PEER_URLS, CLIENT_URLS].into_iter().flat_map(|flag| config.list(flag));
    let address = urls
        .filter_map(host_of)
        .find_map(|host| host.trim_matches(['[', ']']).parse().ok());
    let is_rendered = |url: &str, port| address.is_some_and(|it| url.parse().ok() == Some(EtcdUrl::https(it, port)));
    let is_peer_url_right = match config.list(PEER_URLS)[..] {
        [] => config.is_partial,
        ref urls => urls.iter().all(|url| is_rendered(url, ports::ETCD_PEER)),
    };
    let is_client_url_right = config
        .list(CLIENT_URLS)
        .iter()
        .all(|url| host_of(url).is_none() || is_rendered(url, ports::ETCD_CLIENT));
    for (flag, port, is_right) in [
        (PEER_URLS, ports::ETCD_PEER, is_peer_url_right),
        (CLIENT_URLS, ports::ETCD_CLIENT, is_client_url_right),
    ] {
        if !is_right {
            let name = member.name().unwrap_or_else(|_| "this member".to_owned());
            let what = format!("{flag} of {name} is not https://ADDRESS:{port}");
            known.findings.add(ADOPTION, Warn, member.place(flag), what);
        }
    }
}

/// A setting that one member has and another lacks is a disagreement too.
fn compare_settings(members: &[Member], known: &mut Knowledge) {
    let members: Vec<_> = members.iter().filter(|it| !it.is_pod()).collect();
    let all: BTreeMap<_, _> = members.iter().flat_map(|it| it.own_settings()).collect();
    for (flag, value) in all {
        for member in members.iter().filter(|it| it.config.get(flag).is_none()) {
            known.findings.add(
                DISAGREEMENT,
                Warn,
                &member.source.file.path,
                format!("it lacks {flag}, which {} sets", value.place),
            );
        }
    }
}

fn audit_client(client: &Client, members: &BTreeSet<usize>, known: &mut Knowledge) {
    if client.urls.iter().any(|url| is_placeholder(url)) {
        return known
            .findings
            .add(PLACEHOLDER, Fail, &client.place, "etcd's endpoints are a placeholder");
    }
    let hosts: Vec<_> = client.urls.iter().filter_map(|url| host_of(url)).collect();
    if hosts.is_empty() || members.is_empty() {
        return;
    }
    let listed: BTreeSet<_> = hosts.iter().filter_map(|host| known.hosts.find(host)).collect();
    let strangers: Vec<_> = hosts
        .iter()
        .filter(|host| known.hosts.find(host).is_none_or(|it| !members.contains(&it)))
        .collect();
    let lacking: Vec<_> = members
        .difference(&listed)
        .map(|index| known.hosts.label(*index))
        .collect();
    if !strangers.is_empty() {
        // It may be a load balancer, or a name that no file resolves.
        let what = format!(
            "{} calls {}, which is no member in these files",
            client.name,
            join(strangers, ", ")
        );
        known.findings.add(CLIENTS, Warn, &client.place, what);
    } else if !lacking.is_empty() {
        let what = format!(
            "{} lists {} of the {}, and lacks {}",
            client.name,
            listed.len(),
            count(members.len(), "member"),
            lacking.join(", ")
        );
        known.findings.add(CLIENTS, Fail, &client.place, what);
    }
}

pub fn settle(known: &mut Knowledge) {
    let (members, clients) = (std::mem::take(&mut known.members), std::mem::take(&mut known.clients));
    members.iter().for_each(|member| audit(member, known));
    compare_initial_clusters(&members, known);
    compare_settings(&members, known);
    let mut hosts: BTreeSet<_> = members.iter().map(|member| claim(member, known)).collect();
    let with_files = hosts.clone();
    // The others name a member whose own files are not here.
    for member in members.iter().filter(|it| !it.is_pod()) {
        for (name, host) in member
            .initial_cluster()
            .into_iter()
            .filter_map(|(name, url)| Some((name, host_of(url)?)))
        {
            let place = member.place("initial-cluster");
            if members.iter().any(|it| it.config.name() == name) {
                continue;
            }
            let index = known.hosts.meet(&[&host], &place);
            if !with_files.contains(&index) {
                hosts.insert(index);
                known.hosts.say(index, ETCD, true, &place);
                known.hosts.say(index, "etcd.name", name, &place);
            }
        }
    }
    // kubeadm gives each API server only its own host's member.
    hosts.retain(|_| !members.iter().any(Member::is_pod));
    for client in &clients {
        audit_client(client, &hosts, known);
        let mut urls = client.urls.clone();
        urls.sort();
        if members.is_empty() && !client.name.contains("Calico") && urls.iter().any(|url| host_of(url).is_some()) {
            known.cluster.say("etcd.endpoints", urls, &client.place);
            known.cluster.hint("etcd.mode", "external", &client.place);
        }
    }
}
