//! kubeadm's configs from v1beta2 to v1beta4, those of the kubelet and kube-proxy, and kubeconfigs.

use std::collections::BTreeMap;

use joinwright_model::net::Endpoint;
use joinwright_model::ports;
use joinwright_model::report::Status::{Fail, Warn};
use joinwright_model::text_file::Place;
use joinwright_model::versions::Version;
use serde_yaml::Value as Yaml;

use super::nodes;
use crate::import::etcd::Client;
use crate::import::findings::{KUBEADM, UNSUPPORTED};
use crate::import::state::candidates::{Claims, Key, key};
use crate::import::state::hosts::{CONTROL_PLANE, WORKER};
use crate::import::yaml_item::Item;
use crate::import::{Knowledge, Source};
use crate::yaml::write::flow;

/// Fields of ClusterConfiguration that have a key of their own.
const MOVED: [(&str, &str); 6] = [
    ("clusterName", "name"),
    ("imageRepository", "kubernetes.imageRepository"),
    ("apiServer.certSANs", "kubernetes.extraSANs"),
    ("etcd.external.caFile", "etcd.caFile"),
    ("etcd.external.certFile", "etcd.certFile"),
    ("etcd.external.keyFile", "etcd.keyFile"),
];
/// They went with v1beta2.
const GONE: [&str; 2] = ["dns.type", "useHyperKubeImage"];

/// Below /run or /var/run. kubeadm finds a runtime at one of these without being told.
const USUAL_SOCKETS: [&str; 2] = ["containerd/containerd.sock", "crio/crio.sock"];

fn is_usual_socket(url: &str) -> bool {
    let path = url.trim_start_matches("unix://").trim_start_matches("/var");
    path.strip_prefix("/run/")
        .is_some_and(|socket| USUAL_SOCKETS.contains(&socket))
}

/// What kubeadm fills in by itself says nothing of this cluster.
fn is_default(kind: &str, path: &str, value: &Yaml) -> bool {
    if ["criSocket", "containerRuntimeEndpoint", "container-runtime-endpoint"]
        .iter()
        .any(|it| path.ends_with(it))
        && value.as_str().is_some_and(is_usual_socket)
    {
        return true;
    }
    let shown = flow(value);
    let rows = include_str!("kubeadm-defaults.txt")
        .lines()
        .filter_map(|line| line.split_once(' '));
    let of_kind = rows.filter(|(kinds, _)| kinds.split(',').any(|it| it == kind));
    let mut defaults = of_kind.filter_map(|(_, rest)| rest.strip_prefix(path)?.strip_prefix(' '));
    ["null", "\"\"", "\"0s\"", "{}", "[]"].contains(&shown.as_str())
        || defaults.any(|it| it == "*" || it == shown.trim_matches('"'))
}

/// Each list and single value, under its path. Arguments become a map, whichever form they have.
fn leaves(item: &Item, path: Key, found: &mut Vec<(Key, Item, Yaml)>) {
    let below = |name: &str| [&path[..], &[name.to_owned()]].concat();
    if path.last().is_some_and(|last| last.ends_with("xtraArgs")) {
        let mut by_name: BTreeMap<String, Vec<Item>> = BTreeMap::new();
        let listed = item
            .items()
            .into_iter()
            .filter_map(|it| Some((it.text_of("name"), it.get("value")?)));
        for (name, value) in item.entries().map(|(name, it)| (name.to_owned(), it)).chain(listed) {
            by_name.entry(name).or_default().push(value);
        }
        if by_name.values().any(|values| values.len() > 1) {
            // Only a list can repeat a flag.
            return found.push((path, item.clone(), item.yaml()));
        }
        found.extend(
            by_name
                .iter()
                .map(|(name, values)| (below(name), values[0].clone(), values[0].text().into())),
        );
    } else if item.is_map() {
        item.entries()
            .for_each(|(name, value)| leaves(&value, below(name), found));
    } else {
        found.push((path, item.clone(), item.yaml()));
    }
}

fn settings(document: &Item) -> Vec<(String, Key, Item, Yaml)> {
    let (kind, mut found) = (document.text_of("kind"), Vec::new());
    leaves(document, Vec::new(), &mut found);
    let named = found
        .into_iter()
        .map(|(path, item, value)| (path.join("."), path, item, value));
    named
        .filter(|(path, _, _, value)| {
            !["apiVersion", "kind"].contains(&path.as_str()) && !is_default(&kind, path, value)
        })
        .collect()
}

pub fn subnets(claims: &mut Claims, key: &str, list: &str, place: &Place) {
    claims.say(key, list.split(',').map(str::trim).collect::<Vec<_>>(), place);
}

/// With its port, so that two spellings agree.
pub fn endpoint(text: &str) -> String {
    text.parse::<Endpoint>().map_or(text.to_owned(), |it| it.to_string())
}

pub fn api_port(port: &str, place: &Place, known: &mut Knowledge) {
    if port != ports::API_SERVER.to_string() {
        known.findings.add(
            UNSUPPORTED,
            Fail,
            place,
            format!("the API server's port is not {}", ports::API_SERVER),
        );
    }
}

fn audit_form(document: &Item, known: &mut Knowledge) {
    let Some(version) = document.get("apiVersion") else {
        return;
    };
    match version.text().strip_prefix("kubeadm.k8s.io/") {
        Some("v1beta4") => {}
        Some("v1beta3") => known.cluster.hint("uses-v1beta3", true, &version.place),
        Some("v1beta2") => known
            .findings
            .add(KUBEADM, Fail, &version.place, "v1beta2 is refused since 1.27"),
        _ => known.findings.add(
            KUBEADM,
            Fail,
            &version.place,
            "this is no API version from v1beta2 to v1beta4",
        ),
    }
    let wants_list = version.text().ends_with("v1beta4");
    let parts = ["apiServer", "controllerManager", "scheduler", "etcd.local"].map(|part| format!("{part}.extraArgs"));
    for path in parts
        .iter()
        .map(String::as_str)
        .chain(["nodeRegistration.kubeletExtraArgs"])
    {
        if let Some(arguments) = document.get(path).filter(|it| it.is_map() == wants_list) {
            let form = if wants_list {
                "a list of names and values"
            } else {
                "a map"
            };
            known.findings.add(
                KUBEADM,
                Fail,
                &arguments.place,
                format!("in this API version, {path} is {form}"),
            );
        }
    }
}

fn read_cluster(document: &Item, known: &mut Knowledge) {
    let place = &document.place;
    known.cluster.hint("network.serviceSubnet", vec!["10.96.0.0/12"], place);
    known.cluster.hint("name", "kubernetes", place);
    known.cluster.say(
        "etcd.mode",
        if document.get("etcd.external").is_some() {
            "external"
        } else {
            "stacked"
        },
        place,
    );
    known.cluster.say("has-kubeadm-config", true, place);
    for (path, parts, item, value) in settings(document) {
        let (text, place) = (item.text(), &item.place);
        match (path.as_str(), MOVED.iter().find(|(from, _)| *from == path)) {
            ("imageRepository", _) if text == "k8s.gcr.io" => {
                known
                    .findings
                    .add(KUBEADM, Warn, place, "k8s.gcr.io has no image after 1.27")
            }
            (_, Some((_, to))) => known.cluster.say(to, value, place),
            ("kubernetesVersion", _) => match Version::find_in(text) {
                Some(version) => known.cluster.say("kubernetes.version", version.to_string(), place),
                None if crate::import::state::candidates::is_placeholder(text) => {
                    known.cluster.say("kubernetes.version", text, place)
                }
                None => known
                    .findings
                    .left_out(place, "kubernetesVersion, which names no one release"),
            },
            ("controlPlaneEndpoint", _) => known.cluster.say("kubernetes.endpoint", endpoint(text), place),
            ("networking.podSubnet", _) => subnets(&mut known.cluster, "network.podSubnet", text, place),
            ("networking.serviceSubnet", _) => subnets(&mut known.cluster, "network.serviceSubnet", text, place),
            ("etcd.external.endpoints", _) => {
                let urls = item.items().iter().map(|it| it.text().to_owned()).collect();
                known.clients.push(Client {
                    name: "kubeadm's config",
                    urls,
                    place: place.clone(),
                });
            }
            _ if GONE.contains(&path.as_str()) => {
                known
                    .findings
                    .add(KUBEADM, Fail, place, format!("{path} went with v1beta2"))
            }
            _ => known
                .cluster
                .add([key("kubeadm.clusterConfiguration"), parts].concat(), value, place),
        }
    }
}

fn read_node(source: &Source, document: &Item, known: &mut Knowledge) {
    let all = settings(document);
    let find = |ending: &str| {
        all.iter()
            .find(|(path, ..)| path.ends_with(ending))
            .map(|(_, _, item, _)| item)
    };
    let name = find("nodeRegistration.name").or(find(".hostname-override"));
    let address = find(".node-ip").or(find(".advertiseAddress"));
    let addresses: Vec<_> = address.iter().flat_map(|it| it.text().split(',')).collect();
    let words: Vec<_> = name
        .iter()
        .map(|it| it.text())
        .chain(addresses.first().copied())
        .collect();
    let host = known.hosts.of(source, &words, &document.place);
    if let Some(index) = host {
        let is_control_plane =
            document.text_of("kind") == "InitConfiguration" || document.get("controlPlane").is_some();
        known.hosts.say(index, CONTROL_PLANE, is_control_plane, &document.place);
        name.inspect(|name| known.hosts.say(index, "name", name.text().to_lowercase(), &name.place));
        address.inspect(|item| known.hosts.place_at(index, &addresses, &item.place));
        // The Node says what has become of them since.
        let taints = document
            .get("nodeRegistration.taints")
            .filter(|_| !known.hosts.all[index].is_registered);
        let is_closed = taints.is_none_or(|it| nodes::read_taints(index, &it.items(), known));
        known
            .hosts
            .hint(index, WORKER, !is_control_plane || !is_closed, &document.place);
    }
    for (path, _, item, _) in &all {
        let last = path.rsplit('.').next().unwrap_or_default();
        match (last, host) {
            ("name" | "hostname-override" | "node-ip" | "advertiseAddress" | "taints", Some(_)) => {}
            ("node-labels", Some(index)) => {
                for (key, value) in item.text().split(',').filter_map(|label| label.split_once('=')) {
                    nodes::read_label(index, key.trim(), value.trim(), item, known);
                }
            }
            ("apiServerEndpoint", _) => known
                .cluster
                .hint("kubernetes.endpoint", endpoint(item.text()), &item.place),
            ("bindPort", _) => api_port(item.text(), &item.place, known),
            ("skipPhases", _) => known.cluster.hint("kubeadm.skipPhases", item.yaml(), &item.place),
            _ => known.findings.left_out(&item.place, path),
        }
    }
}

/// Returns whether it is one of kubeadm's documents.
pub fn read(source: &Source, document: &Item, known: &mut Knowledge) -> bool {
    let section = match document.text_of("kind").as_str() {
        "KubeletConfiguration" => "kubeadm.kubeletConfiguration",
        "KubeProxyConfiguration" => "kubeadm.kubeProxyConfiguration",
        kind @ ("ClusterConfiguration" | "InitConfiguration" | "JoinConfiguration") => {
            audit_form(document, known);
            if kind == "ClusterConfiguration" {
                read_cluster(document, known)
            } else {
                read_node(source, document, known)
            }
            return true;
        }
        _ => return false,
    };
    for (path, parts, item, value) in settings(document) {
        match path.as_str() {
            "clusterCIDR" => subnets(&mut known.cluster, "network.podSubnet", item.text(), &item.place),
            // kubeadm chooses these for each host.
            "resolvConf" | "containerRuntimeEndpoint" if source.on_host.is_some() => {
                known.findings.left_out(&item.place, path)
            }
            _ => known.cluster.add([key(section), parts].concat(), value, &item.place),
        }
    }
    true
}

/// A control plane's own components may call it by its own address, so only these say where the endpoint is.
pub fn read_kubeconfig(source: &Source, document: &Item, known: &mut Knowledge) {
    let users: Vec<_> = document.list("users").iter().map(|user| user.text_of("name")).collect();
    let is_kubelets = users
        .iter()
        .any(|it| it.starts_with("system:node:") || it == "default-auth");
    if let Some(index) = is_kubelets
        .then(|| known.hosts.of(source, &[], &document.place))
        .flatten()
    {
        known.hosts.hint(index, "runs-kubelet", true, &document.place);
    }
    if let ([cluster], true) = (
        &document.list("clusters")[..],
        users.iter().any(|it| it.ends_with("-admin") || it == "default-auth"),
    ) && let Some(server) = cluster.get("cluster.server")
    {
        let text = server.text().trim_start_matches("https://").trim_end_matches('/');
        known.cluster.hint("kubernetes.endpoint", endpoint(text), &server.place);
    }
}
