//! Hosts made of fixture facts, for what the lab cannot inject.

use joinwright_model::bundle::Manifest;
pub use joinwright_model::report::Status::{Fail, Pass, Skip, Unknown, Warn};
use joinwright_model::report::{Phase, Status};
pub use joinwright_model::text_file::{Place, TextFile};
use serde_json::json;

use super::Verdict;
use crate::facts::Fact;
use crate::facts::expected::Expected;
use crate::host::network::links::{Address, Links, Route};

/// `given!(worker(); swap = ..., links = ...)` is a host with only those facts.
macro_rules! given {
    ($expected:expr $(; $($name:ident = $value:expr),+ $(,)?)?) => {{
        let facts = $crate::facts::Facts::blind($expected);
        $($(assert!(facts.cells.$name.set(Ok($value)).is_ok());)+)?
        facts
    }};
}

fn node(name: &str) -> Expected {
    let peer = |name: &str, last: u8, role: &str| json!({"name": name, "addresses": [format!("192.0.2.{last}")], "roles": [role]});
    let nodes = [
        peer("cp1", 11, "control-plane"),
        peer("cp2", 12, "control-plane"),
        peer("w1", 21, "worker"),
    ];
    let member = |name: &str, last: u8| {
        let url = |port| format!("https://192.0.2.{last}:{port}");
        json!({"name": name, "node": name, "peerUrl": url(2380), "clientUrl": url(2379), "initial": name == "cp1"})
    };
    let members = if name == "w1" {
        vec![]
    } else {
        vec![member("cp1", 11), member("cp2", 12)]
    };
    let manifest = json!({"format": 1, "generation": 1, "placeholders": false, "files": [], "plan": {
        "cluster": "demo", "labels": {}, "taints": [], "revokedAgentKeys": [],
        "node": nodes.iter().find(|node| node["name"] == name),
        "peers": nodes.iter().filter(|node| node["name"] != name).collect::<Vec<_>>(),
        "kubernetes": {
            "version": "1.34.3", "endpoint": "api.example:6443", "founder": "cp1", "imageRepository": "registry.k8s.io",
            "caHash": "sha256:0", "kubeProxy": true, "kubelet": {}, "initConfig": (name == "cp1").then_some("/init"),
        },
        "network": {
            "podSubnets": ["10.244.0.0/16"], "serviceSubnets": ["10.96.0.0/12"], "nodeSubnets": [],
            "cni": {"name": "flannel", "encapsulation": "vxlan"},
        },
        "etcd": {
            "mode": "stacked", "client": {}, "dataDir": (name != "w1").then_some("/var/lib/etcd"), "members": members,
            "endpoints": members.iter().map(|member| &member["clientUrl"]).collect::<Vec<_>>(),
        },
    }});
    Expected::from_bundle(
        serde_json::from_value::<Manifest>(manifest).unwrap().into(),
        Some(Phase::PreJoin),
    )
}

/// w1 at 192.0.2.21.
pub fn worker() -> Expected {
    node("w1")
}

/// cp2 at 192.0.2.12, with stacked etcd.
pub fn control_plane() -> Expected {
    node("cp2")
}

pub fn founder() -> Expected {
    node("cp1")
}

pub fn joined(expected: Expected) -> Expected {
    Expected {
        phase: Phase::PostJoin,
        ..expected
    }
}

pub fn without_bundle(expected: Expected) -> Expected {
    Expected {
        origin: crate::facts::expected::Origin::HostFiles {
            read_errors: Vec::new(),
        },
        ..expected
    }
}

pub fn with_cni(name: &str) -> Expected {
    Expected {
        cni: Some(name.parse::<joinwright_model::cni::CniName>().unwrap().into()),
        ..worker()
    }
}

pub fn on_release(version: &str) -> Expected {
    Expected {
        version: version.parse().ok(),
        ..worker()
    }
}

pub fn place(path: &str, line: usize) -> Place {
    Place {
        path: path.to_owned(),
        line,
    }
}

/// Each is `INTERFACE NET`; a route may add its gateway.
pub fn links(addresses: &[&str], routes: &[&str]) -> Links {
    let address = |text: &&str| {
        let (interface, net) = text.split_once(' ').unwrap();
        Address {
            interface: interface.into(),
            net: net.parse().unwrap(),
            up: true,
            duplicate: false,
        }
    };
    let route = |text: &&str| {
        let words: Vec<_> = text.split(' ').collect();
        let via = words.get(2).map(|via| via.parse().unwrap());
        Route {
            interface: words[0].into(),
            to: words[1].parse().unwrap(),
            via,
            discards: false,
            advertised: false,
        }
    };
    let addresses: Vec<_> = addresses.iter().map(address).collect();
    let interfaces = addresses.iter().map(|address| address.interface.clone()).collect();
    Links {
        interfaces,
        addresses,
        routes: routes.iter().map(route).collect(),
        ..Links::default()
    }
}

/// Asserts the status, and that the summary, evidence or advice holds `text`.
#[track_caller]
pub fn says(judged: Fact<Verdict>, status: Status, text: &str) {
    let verdict = judged.unwrap_or_else(Verdict::from);
    let all = [
        vec![verdict.summary.clone()],
        verdict.evidence.clone(),
        verdict.advice.clone().into_iter().collect(),
    ]
    .concat();
    assert!(
        verdict.status == status && all.join("\n").contains(text),
        "wanted {status} with {text:?}: {verdict:#?}"
    );
}
