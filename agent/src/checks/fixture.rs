//! Fake hosts for the unit tests of the checks. They cover faults that the integration tests cannot cause.

use std::sync::Arc;

use joinwright_model::bundle::Manifest;
use joinwright_model::cni::CniName;
use joinwright_model::plan::Plan;
pub use joinwright_model::report::Status::{Fail, Pass, Skip, Unknown, Warn};
use joinwright_model::report::{Phase, Status};
pub use joinwright_model::text_file::{FileLocation, TextFile};
use serde_json::{Value as Json, json};

use super::verdict::Verdict;
use crate::facts::FactResult;
use crate::facts::expected::{ExpectedOrigin, ExpectedState};
use crate::host::network::links::{InterfaceAddress, Links, Route};

/// Builds the `Facts` of a fake host: `given!(worker(); swap = ..., links = ...)`. Each `name = value` sets one fact.
/// Reading any other fact gives an error. The first argument is an `ExpectedState`: what the host should be.
macro_rules! given {
    ($expected:expr $(; $($name:ident = $value:expr),+ $(,)?)?) => {{
        let facts = $crate::facts::Facts::for_test($expected);
        $($(assert!(facts.cells.$name.set(Ok($value)).is_ok());)+)?
        facts
    }};
}

fn node_json(name: &str, last_octet: u8, role: &str) -> Json {
    json!({"name": name, "addresses": [format!("192.0.2.{last_octet}")], "roles": [role]})
}

fn etcd_member_json(name: &str, last_octet: u8) -> Json {
    let url = |port| format!("https://192.0.2.{last_octet}:{port}");
    json!({"name": name, "node": name, "peerUrl": url(2380), "clientUrl": url(2379), "initial": name == "cp1"})
}

/// The expected state of the node `name` before it has joined. The cluster has the nodes cp1, cp2 and w1.
fn expected_of_node(name: &str) -> ExpectedState {
    let nodes = [
        node_json("cp1", 11, "control-plane"),
        node_json("cp2", 12, "control-plane"),
        node_json("w1", 21, "worker"),
    ];
    let init_config = if name == "cp1" { Some("/init") } else { None };
    let data_dir = if name == "w1" { None } else { Some("/var/lib/etcd") };
    let members = if name == "w1" {
        vec![]
    } else {
        vec![etcd_member_json("cp1", 11), etcd_member_json("cp2", 12)]
    };

    let manifest = json!({"format": 1, "generation": 1, "placeholders": false, "files": [], "plan": {
        "cluster": "demo", "labels": {}, "taints": [], "revokedAgentKeys": [],
        "node": nodes.iter().find(|node| node["name"] == name),
        "peers": nodes.iter().filter(|node| node["name"] != name).collect::<Vec<_>>(),
        "kubernetes": {
            "version": "1.34.3", "endpoint": "api.example:6443", "founder": "cp1", "imageRepository": "registry.k8s.io",
            "caHash": "sha256:0", "kubeProxy": true, "kubelet": {}, "initConfig": init_config,
        },
        "network": {
            "podSubnets": ["10.244.0.0/16"], "serviceSubnets": ["10.96.0.0/12"], "nodeSubnets": [],
            "cni": {"name": "flannel", "encapsulation": "vxlan"},
        },
        "etcd": {
            "mode": "stacked", "client": {}, "dataDir": data_dir, "members": members,
            "endpoints": members.iter().map(|member| &member["clientUrl"]).collect::<Vec<_>>(),
        },
    }});
    let manifest: Manifest = serde_json::from_value(manifest).unwrap();
    ExpectedState::from_bundle(manifest.into(), Some(Phase::PreJoin))
}

/// The worker w1, at 192.0.2.21.
pub fn worker() -> ExpectedState {
    expected_of_node("w1")
}

/// The second control plane: cp2, at 192.0.2.12, with stacked etcd.
pub fn control_plane() -> ExpectedState {
    expected_of_node("cp2")
}

/// The control plane that runs `kubeadm init`: cp1, at 192.0.2.11, with stacked etcd.
pub fn first_control_plane() -> ExpectedState {
    expected_of_node("cp1")
}

/// The joined control plane cp1, in a cluster with the pool `web`. The pool shares the nodes' subnet, 192.0.2.0/24.
pub fn control_plane_with_pool() -> ExpectedState {
    let pool = json!({
        "name": "web", "subnets": ["192.0.2.0/24"], "labels": {}, "taints": [], "maxNodes": 3,
        "removeSilentAfterSeconds": 120, "certificateValiditySeconds": 3600,
    });
    with_plan(joined(first_control_plane()), |plan| {
        plan.pools.push(serde_json::from_value(pool).unwrap());
        plan.network.node_subnets.push("192.0.2.0/24".parse().unwrap());
    })
}

/// The same node after it has joined.
pub fn joined(expected: ExpectedState) -> ExpectedState {
    ExpectedState {
        phase: Phase::PostJoin,
        ..expected
    }
}

/// The same node without a bundle, as if its settings had been read from the host's files.
pub fn without_bundle(expected: ExpectedState) -> ExpectedState {
    ExpectedState {
        origin: ExpectedOrigin::HostFiles {
            read_errors: Vec::new(),
        },
        ..expected
    }
}

/// The worker, in a cluster with the CNI of this name.
pub fn worker_with_cni(name: &str) -> ExpectedState {
    ExpectedState {
        cni: Some(name.parse::<CniName>().unwrap().into()),
        ..worker()
    }
}

/// The worker, in a cluster of this Kubernetes version.
pub fn worker_with_version(version: &str) -> ExpectedState {
    ExpectedState {
        version: version.parse().ok(),
        ..worker()
    }
}

/// The same node, with a change to what its bundle says.
pub fn with_plan(mut expected: ExpectedState, change: impl FnOnce(&mut Plan)) -> ExpectedState {
    let ExpectedOrigin::Bundle(bundle) = &mut expected.origin else {
        panic!("the node has no bundle")
    };
    change(&mut Arc::make_mut(&mut bundle.manifest).plan);
    expected
}

/// The same node, with this name in `kubeadm.ignorePreflightErrors`.
pub fn ignoring_preflight_error(expected: ExpectedState, name: &str) -> ExpectedState {
    with_plan(expected, |plan| {
        plan.kubernetes.ignore_preflight_errors.insert(name.to_owned());
    })
}

/// The location `path:line`.
pub fn file_line(path: &str, line: usize) -> FileLocation {
    FileLocation {
        path: path.to_owned(),
        line,
    }
}

/// A host's network interfaces. An address is `INTERFACE CIDR`, and a route is `INTERFACE CIDR [GATEWAY]`.
pub fn links(addresses: &[&str], routes: &[&str]) -> Links {
    let addresses: Vec<_> = addresses.iter().copied().map(parse_address).collect();
    Links {
        interfaces: addresses.iter().map(|address| address.interface.clone()).collect(),
        addresses,
        routes: routes.iter().copied().map(parse_route).collect(),
        ..Links::default()
    }
}

fn parse_address(text: &str) -> InterfaceAddress {
    let (interface, cidr) = text.split_once(' ').unwrap();
    InterfaceAddress {
        interface: interface.into(),
        net: cidr.parse().unwrap(),
        is_up: true,
        is_duplicate: false,
        is_temporary: false,
    }
}

fn parse_route(text: &str) -> Route {
    let words: Vec<_> = text.split(' ').collect();
    Route {
        interface: words[0].into(),
        destination: words[1].parse().unwrap(),
        gateway: words.get(2).map(|gateway| gateway.parse().unwrap()),
        discards_packets: false,
        is_from_router_advertisement: false,
    }
}

/// Asserts that a check's result has `status`, and that its summary, evidence or advice contains `text`.
#[track_caller]
pub fn assert_verdict(result: FactResult<Verdict>, status: Status, text: &str) {
    let verdict = result.unwrap_or_else(Verdict::from);
    let mut lines = vec![verdict.summary.clone()];
    lines.extend(verdict.evidence.clone());
    lines.extend(verdict.advice.clone());
    assert!(
        verdict.status == status && lines.join("\n").contains(text),
        "wanted {status} with {text:?}: {verdict:#?}"
    );
}
