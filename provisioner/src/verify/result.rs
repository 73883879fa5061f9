//! The tests of `verify`, and their results.

use joinwright_model::names::{NodeName, Role};
use joinwright_model::pluralise;
use joinwright_model::report::Status;
use serde::Serialize;

use crate::config::Cluster;

/// One row of the result. Its name in JSON is stable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Test {
    Api,
    Pods,
    Logs,
    Exec,
    PodToPod,
    FullSizePackets,
    Service,
    Dns,
    ApiServerToPod,
    PodToApiServer,
    PodToKubelet,
}

impl Test {
    pub const ALL: [Self; 11] = [
        Self::Api,
        Self::Pods,
        Self::Logs,
        Self::Exec,
        Self::PodToPod,
        Self::FullSizePackets,
        Self::Service,
        Self::Dns,
        Self::ApiServerToPod,
        Self::PodToApiServer,
        Self::PodToKubelet,
    ];

    pub fn description(self) -> &'static str {
        match self {
            Self::Api => "this machine to the API server",
            Self::Pods => "a pod starts on each node",
            Self::Logs => "kubectl logs",
            Self::Exec => "kubectl exec",
            Self::PodToPod => "pod to pod",
            Self::FullSizePackets => "pod to pod, with full-size packets",
            Self::Service => "pod to a Service",
            Self::Dns => "DNS",
            Self::ApiServerToPod => "API server to pod",
            Self::PodToApiServer => "pod to API server",
            Self::PodToKubelet => "pod to kubelet",
        }
    }

    /// Where to look if the test fails.
    fn advice(self) -> &'static str {
        match self {
            Self::Api => "The usual causes are an etcd without a quorum, and an admission webhook or policy.",
            Self::Pods => {
                "Correct what the message names. If the image cannot be pulled, name a copy of BusyBox with --image."
            }
            Self::Logs | Self::Exec => {
                "The API servers must reach port 10250 of these nodes, and each kubelet needs its serving certificate."
            }
            Self::PodToPod => {
                "The CNI's tunnel port must be open between these nodes, and each must forward its pods' packets."
            }
            Self::FullSizePackets => {
                "Small packets get through, so the pods' MTU is too large for the network between these nodes. Correct \
                 that network's MTU, or lower `network.cni.mtu` and then replace the pods."
            }
            Self::Service => {
                "Pods reach each other directly, so look at kube-proxy, or what replaces it, on the first node."
            }
            Self::Dns => "Run `kubectl -n kube-system describe pods -l k8s-app=kube-dns`, and read those pods' logs.",
            Self::ApiServerToPod => {
                "Webhooks and aggregated APIs, such as metrics-server's, need this path. The control planes must have a \
                 route to the pods, and the pod's node must forward their packets."
            }
            Self::PodToApiServer => {
                "That API server must run, and its port 6443 must be open to the nodes and the pods."
            }
            Self::PodToKubelet => "metrics-server needs this path. Port 10250 must be open to the nodes and the pods.",
        }
    }
}

/// A path that does not work.
#[derive(Debug, Serialize)]
pub struct PathFailure {
    /// Such as "the pod on w1 to the pod on w2 (10.244.2.5)".
    pub path: String,
    /// The nodes at its ends, the source first.
    pub nodes: Vec<NodeName>,
    pub error: String,
}

/// The result of one test.
#[derive(Debug, Serialize)]
pub struct TestResult {
    #[serde(rename = "id")]
    pub test: Test,
    pub status: Status,
    pub summary: String,
    /// How many paths were tried.
    pub tried: usize,
    pub failures: Vec<PathFailure>,
    pub advice: Option<String>,
}

impl TestResult {
    /// The result of trying `tried` paths.
    pub fn from_paths(test: Test, tried: usize, failures: Vec<PathFailure>) -> Self {
        let paths = pluralise(tried, if test == Test::Pods { "pod" } else { "path" });
        let (status, summary, advice) = if failures.is_empty() {
            (Status::Pass, paths, None)
        } else {
            let summary = format!("{} of {paths} failed", failures.len());
            (Status::Fail, summary, Some(test.advice().to_owned()))
        };
        Self {
            test,
            status,
            summary,
            tried,
            failures,
            advice,
        }
    }

    pub fn skipped(test: Test, reason: &str) -> Self {
        Self {
            status: Status::Skip,
            summary: format!("not tried, because {reason}"),
            ..Self::from_paths(test, 0, Vec::new())
        }
    }

    /// The result if the API server answers, but does not do what is asked of it.
    pub fn api_failed(cluster: &Cluster, error: &str) -> Self {
        let control_planes = cluster.nodes_with_role(Role::ControlPlane);
        let failure = PathFailure {
            path: format!("this machine to {}", cluster.endpoint),
            nodes: control_planes.map(|node| node.identity.name.clone()).collect(),
            error: error.to_owned(),
        };
        Self::from_paths(Test::Api, 1, vec![failure])
    }

    /// The status is `unknown`, because the cause may lie with this machine.
    pub fn api_unreachable(cluster: &Cluster, error: &impl ToString, advice: Option<String>) -> Self {
        let usual_advice =
            "Check that the endpoint leads to a running API server, and that nothing filters this machine.";
        Self {
            status: Status::Unknown,
            advice: advice.or(Some(usual_advice.to_owned())),
            ..Self::api_failed(cluster, &error.to_string())
        }
    }
}
