//! From claims to the settings of a cluster file: what is decided, what is assumed, and what is missing.

mod text;

use std::collections::BTreeMap;

use joinwright_model::net::EtcdUrl;
use joinwright_model::report::Status::{Fail, Warn};
use joinwright_model::text_file::Place;
use joinwright_model::versions::Version;
use serde_yaml::Value as Yaml;

use super::findings::{ASSUMED, DISAGREEMENT, Findings, KUBEADM, MISSING};
use super::state::candidates::{Claim, Key, key};
use super::state::hosts::{CONTROL_PLANE, ETCD, Host, WORKER};
use super::{Imported, Knowledge};
use crate::yaml::MISSING as MARK;

/// The first minor release whose kubeadm refuses v1beta3.
const V1BETA3_REMOVED_IN: u32 = 37;

struct Setting {
    value: Yaml,
    /// `None` for what no file says.
    place: Option<Place>,
    comment: Option<String>,
}

#[derive(Default)]
struct Settings(BTreeMap<Key, Setting>);

impl Settings {
    fn of(claims: BTreeMap<Key, Claim>) -> Self {
        let setting = |claim: Claim| Setting {
            value: claim.value,
            place: Some(claim.place),
            comment: None,
        };
        Self(claims.into_iter().map(|(key, claim)| (key, setting(claim))).collect())
    }

    fn text(&self, dotted: &str) -> Option<&str> {
        self.0.get(&key(dotted))?.value.as_str()
    }

    fn take(&mut self, dotted: &str) -> Option<Setting> {
        self.0.remove(&key(dotted))
    }

    fn set(&mut self, dotted: &str, value: impl Into<Yaml>, comment: Option<&str>) {
        let comment = comment.map(str::to_owned);
        self.0.insert(
            key(dotted),
            Setting {
                value: value.into(),
                place: None,
                comment,
            },
        );
    }

    /// `owner` starts the key's label; `source` says where to find the value.
    fn require(&mut self, owner: &str, dotted: &str, source: &str, findings: &mut Findings) {
        if !self.0.contains_key(&key(dotted)) {
            findings.add(MISSING, Fail, format!("{owner}{dotted}"), source);
            self.set(dotted, MARK, Some(source));
        }
    }

    fn assume(&mut self, dotted: &str, value: &str, why: &'static str, findings: &mut Findings) {
        if !self.0.contains_key(&key(dotted)) {
            findings.add(ASSUMED, Warn, dotted, format!("{value}, {why}"));
            self.set(dotted, value, Some(why));
        }
    }

    fn drop_all(&mut self, start: &str) {
        self.0.retain(|own, _| !own.starts_with(&key(start)));
    }
}

/// Files that differ only in how closely they look do not disagree.
fn harmonise(known: &mut Knowledge) {
    // To kubeadm, an etcd under systemd is external; and Calico's annotations do not tell its two stores apart.
    known.cluster.prefer("etcd.mode", "systemd", "external");
    known.cluster.prefer("network.cni.name", "calico-etcd", "calico");
    // kubeadm takes the newest patch release, whichever the kubelet has.
    let minor = |version: &Yaml| Version::find_in(version.as_str()?).map(|it| it.minor);
    known
        .cluster
        .promote("kubernetes.version", |kubelets, other| minor(kubelets) != minor(other));
}

fn mode(cluster: &mut Settings, hosts: &[Host], token_source: &str, findings: &mut Findings) -> String {
    if hosts.iter().any(|host| host.claims.first(ETCD).is_some()) {
        cluster.assume("etcd.mode", "systemd", "since the inventory has a group etcd", findings);
    }
    cluster.assume("etcd.mode", "stacked", "as kubeadm sets it up", findings);
    let mode = cluster.text("etcd.mode").unwrap_or_default().to_owned();
    if mode != "external" {
        ["etcd.endpoints", "etcd.caFile", "etcd.certFile", "etcd.keyFile"]
            .iter()
            .for_each(|it| cluster.drop_all(it));
    }
    if mode == "systemd" {
        cluster.require("", "etcd.token", token_source, findings);
    } else {
        ["etcd.token", "etcd.settings"]
            .iter()
            .for_each(|it| cluster.drop_all(it));
    }
    mode
}

/// `None` for a host that has no part in the cluster file.
fn node(host: Host, mode: &str, has_nodes: bool, findings: &mut Findings) -> Option<Settings> {
    let label = host
        .claims
        .first("name")
        .or(host.claims.first("address"))
        .and_then(|it| it.value.as_str());
    let label = label
        .filter(|it| it.bytes().all(|it| it.is_ascii_alphanumeric() || b".:-_".contains(&it)))
        .map_or(host.place.to_string(), str::to_owned);
    let owner = format!("{label}'s ");
    let is_guess = |key: &str| host.claims.first(key).is_some_and(|claim| claim.is_hint);
    let guesses: Vec<_> = host.guesses.iter().filter(|(key, _)| is_guess(key)).collect();
    let name_source = host.claims.why_absent("etcd.name").unwrap_or("its ETCD_NAME".into());
    let data_dir_source = host
        .claims
        .why_absent("etcd.dataDir")
        .unwrap_or("its ETCD_DATA_DIR".into());
    let mut node = Settings::of(host.claims.settle(&owner, findings));
    let [is_control_plane, is_worker, is_member, runs_kubelet] =
        [CONTROL_PLANE, WORKER, ETCD, "runs-kubelet"].map(|role| node.take(role).is_some_and(|it| it.value == true));
    let (is_worker, is_member) = (
        is_worker || (runs_kubelet && !is_control_plane),
        is_member && mode == "systemd",
    );
    let roles = [
        ("control-plane", is_control_plane),
        ("etcd", is_member),
        ("worker", is_worker),
    ];
    let roles: Vec<_> = roles.iter().filter(|(_, has)| *has).map(|(role, _)| *role).collect();
    if roles.is_empty() {
        findings.left_out(
            &host.place,
            format!("the host {label}, which has no role with {mode} etcd"),
        );
        return None;
    }
    if has_nodes && !host.is_registered && (is_control_plane || is_worker) {
        findings.add(
            DISAGREEMENT,
            Warn,
            &host.place,
            format!("{label} is not among the cluster's Nodes"),
        );
    }
    for (dotted, why) in guesses {
        if let Some(setting) = node.0.get_mut(&key(dotted)) {
            findings.add(ASSUMED, Warn, format!("{owner}{dotted}"), why);
            setting.comment = Some((*why).to_owned());
        }
    }
    node.set("roles", roles, None);
    node.require(&owner, "name", "its host name", findings);
    node.require(
        &owner,
        "address",
        "the address at which the other nodes reach it",
        findings,
    );
    if node.text("ssh.host") == node.text("address") {
        node.take("ssh.host");
    }
    if let (Some(second), Some(first)) = (node.take("second-address"), node.0.get_mut(&key("address"))) {
        first.value = vec![first.value.clone(), second.value].into();
    }
    if is_member {
        node.require(&owner, "etcd.name", &name_source, findings);
        node.require(&owner, "etcd.dataDir", &data_dir_source, findings);
    } else {
        node.drop_all("etcd");
    }
    Some(node)
}

/// The cluster's version may come from any file, so this waits until all are read.
fn audit_kubeadm_api(cluster: &mut Settings, findings: &mut Findings) {
    let Some(place) = cluster.take("uses-v1beta3").and_then(|it| it.place) else {
        return;
    };
    if cluster
        .text("kubernetes.version")
        .and_then(Version::find_in)
        .is_some_and(|it| it.minor >= V1BETA3_REMOVED_IN)
    {
        findings.add(
            KUBEADM,
            Fail,
            place,
            format!("v1beta3 is refused since 1.{V1BETA3_REMOVED_IN}"),
        );
    }
}

/// With many nodes, `validate` wants their subnets.
fn node_subnets(nodes: &[Settings], cluster: &mut Settings, findings: &mut Findings) {
    if nodes.len() > crate::limits::MOST_NODES_WITHOUT_SUBNETS {
        cluster.require("", "network.nodeSubnets", "the subnets that hold the nodes", findings);
    }
}

pub(super) fn write(mut known: Knowledge) -> Imported {
    harmonise(&mut known);
    let Knowledge {
        cluster,
        hosts,
        findings: mut all_findings,
        ..
    } = known;
    let findings = &mut all_findings;
    let token_source = cluster
        .why_absent("etcd.token")
        .unwrap_or("ETCD_INITIAL_CLUSTER_TOKEN of any member".into());
    let mut cluster = Settings::of(cluster.settle("", findings));
    let mode = mode(&mut cluster, &hosts.all, &token_source, findings);
    audit_kubeadm_api(&mut cluster, findings);
    let is_a_node = |url: &Yaml| {
        let host = url
            .as_str()
            .and_then(|url| url.parse::<EtcdUrl>().ok())
            .map(|url| url.endpoint.host.to_string());
        host.and_then(|host| hosts.find(&host))
            .is_some_and(|index| hosts.all[index].is_registered)
    };
    let endpoints = cluster
        .0
        .get(&key("etcd.endpoints"))
        .and_then(|it| it.value.as_sequence());
    if endpoints.is_some_and(|urls| urls.iter().any(is_a_node)) {
        let why = "external, though it runs on the nodes; for joinwright to manage it, import its members' files too";
        findings.add(ASSUMED, Warn, "etcd.mode", why);
    }
    let has_nodes = hosts.all.iter().any(|host| host.is_registered);
    let mut nodes: Vec<_> = hosts
        .all
        .into_iter()
        .filter_map(|host| node(host, &mode, has_nodes, findings))
        .collect();
    nodes.sort_by_key(|node| node.text("name").map(str::to_owned));

    if let (Some(Setting { place: Some(place), .. }), None) =
        (cluster.take("api-server-flags"), cluster.take("has-kubeadm-config"))
    {
        findings.left_out(
            &place,
            "the API server's other flags, which are read only from kubeadm's ClusterConfiguration",
        );
    }
    cluster.set("apiVersion", "joinwright/v1", None);
    cluster.set(
        "kubernetes.adopted",
        true,
        Some("it runs already; to found it anew, remove this"),
    );
    if cluster
        .text("name")
        .is_some_and(|name| name.parse::<joinwright_model::names::ClusterName>().is_err())
    {
        cluster
            .take("name")
            .and_then(|it| it.place)
            .inspect(|place| findings.left_out(place, "the cluster's name, which joinwright does not allow"));
    }
    cluster.assume("name", "kubernetes", "as kubeadm calls a cluster", findings);
    cluster.require("", "kubernetes.version", "`kubectl version` gives it", findings);
    let has_role = |node: &&Settings| {
        node.0
            .get(&key("roles"))
            .is_some_and(|it| it.value[0] == "control-plane")
    };
    if nodes.iter().filter(has_role).count() > 1 {
        cluster.require(
            "",
            "kubernetes.endpoint",
            "HOST:PORT of the control planes' load balancer",
            findings,
        );
    }
    cluster.require(
        "",
        "network.podSubnet",
        "the controller manager's --cluster-cidr, or the network plugin's pool",
        findings,
    );
    cluster.require(
        "",
        "network.serviceSubnet",
        "the API server's --service-cluster-ip-range",
        findings,
    );
    if cluster
        .text("network.cni.name")
        .is_some_and(|name| name.parse::<joinwright_model::cni::CniName>().is_err())
    {
        cluster
            .take("network.cni.name")
            .and_then(|it| it.place)
            .inspect(|place| findings.left_out(place, "the network plugin, which joinwright does not know"));
    }
    cluster.assume(
        "network.cni.name",
        "none",
        "since no file names a known plugin; no port is opened for it",
        findings,
    );
    if cluster.text("network.cni.name") == Some("calico-etcd") {
        cluster.set("etcd.allowWorkerAccess", true, Some("Calico has this access already"));
    }
    node_subnets(&nodes, &mut cluster, findings);
    if nodes.is_empty() {
        cluster.require(
            "",
            "nodes",
            "import `kubectl get nodes -o yaml`, or an inventory",
            findings,
        );
    }
    let name = cluster.text("name").unwrap_or_default().to_owned();
    Imported {
        cluster_file: text::validated(cluster, nodes, findings),
        report: all_findings.report(name),
    }
}
