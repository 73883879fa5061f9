//! The paths that `verify` tries once its pods run.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use joinwright_common::output::print_stderr;
use joinwright_model::names::Role;
use joinwright_model::net::Endpoint;
use joinwright_model::plan::ClusterNode;
use joinwright_model::ports::{API_SERVER, KUBELET};
use joinwright_model::report::Status;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::Api;
use kube::api::{ListParams, LogParams, PostParams};
use serde_json::{Value as Json, json};

use super::api::{ApiServer, CommandOutput, call};
use super::pods::{POD_LABEL, TestPod};
use super::probe::{self, Probe};
use super::result::{Test, TestResult};
use super::scripts::{self, HTTP_PORT};
use crate::config::Cluster;

/// The tests that need running pods.
pub struct PathTests<'a> {
    pub cluster: &'a Cluster,
    pub kubeconfig: &'a Json,
    pub api: &'a ApiServer,
    pub namespace: &'a str,
    /// At least two.
    pub pods: &'a [TestPod<'a>],
}

/// A pod in which commands can be run, and the next pod of the ring.
type Pair<'a> = (&'a TestPod<'a>, &'a TestPod<'a>);

/// A Service that has the name of its one pod.
struct TestService<'a> {
    pod: &'a TestPod<'a>,
    addresses: Vec<IpAddr>,
}

impl<'a> PathTests<'a> {
    /// Runs the tests. If pods cannot reach each other, it leaves out those that would only fail for that reason.
    pub async fn run(&'a self) -> Result<Vec<TestResult>> {
        // These are created first, so that kube-proxy and the DNS server have time to see them.
        let mut services = Vec::new();
        for pod in self.pods.iter().take(2) {
            services.push(self.create_service(pod).await?);
        }

        let (logs, exec) = tokio::join!(probe::run(Test::Logs, self.logs()), probe::run(Test::Exec, self.exec()));
        let nodes_without_exec: BTreeSet<_> = exec.failures.iter().flat_map(|failure| &failure.nodes).collect();
        let ring = self.pods.iter().zip(self.pods.iter().cycle().skip(1));
        let pairs: Vec<_> = ring
            .filter(|(pod, _)| !nodes_without_exec.contains(&pod.node.name))
            .collect();

        let (pod_to_pod, to_api_server, to_kubelet) = tokio::join!(
            probe::run(Test::PodToPod, self.pod_to_pod(&pairs)),
            probe::run(Test::PodToApiServer, self.pod_to_api_server(&pairs)),
            probe::run(Test::PodToKubelet, self.pod_to_kubelet(&pairs)),
        );
        let pods_reach_each_other = pod_to_pod.status != Status::Fail;
        let mut results = vec![logs, exec, pod_to_pod, to_api_server, to_kubelet];
        if !pods_reach_each_other {
            return Ok(results);
        }

        // The pings run alone, because they count all the ICMP errors that a pod gets.
        let mut full_size = self.test_full_size_packets(&pairs, scripts::ping_with_full_size).await;
        if full_size.status == Status::Pass {
            full_size = self.test_full_size_packets(&pairs, scripts::download).await;
        }
        results.push(full_size);
        let api_servers = self.reachable_api_servers().await?;
        let (service, dns, to_pod) = tokio::join!(
            probe::run(Test::Service, self.pod_to_service(&pairs, &services)),
            self.test_dns(&pairs, &services[0]),
            probe::run(Test::ApiServerToPod, self.api_server_to_pod(&api_servers)),
        );
        results.extend([service, dns, to_pod]);
        Ok(results)
    }

    fn services(&self, namespace: &str) -> Api<Service> {
        Api::namespaced(self.api.client.clone(), namespace)
    }

    async fn create_service(&self, pod: &'a TestPod<'a>) -> Result<TestService<'a>> {
        let service = serde_json::from_value(json!({
            "metadata": {"name": pod.name},
            "spec": {"selector": {POD_LABEL: pod.name}, "ports": [{"port": HTTP_PORT}], "ipFamilyPolicy": "PreferDualStack"},
        }))?;
        let created = call(self.services(self.namespace).create(&PostParams::default(), &service)).await;
        let addresses = created
            .context("cannot create a Service")?
            .spec
            .and_then(|spec| spec.cluster_ips)
            .filter(|addresses| !addresses.is_empty());
        let addresses = addresses.context("the Service has no address")?;
        Ok(TestService {
            pod,
            addresses: addresses
                .iter()
                .map(|address| address.parse())
                .collect::<Result<_, _>>()?,
        })
    }

    fn logs(&'a self) -> Vec<Probe<'a>> {
        let to_probe = |pod: &'a TestPod<'a>| {
            let node = &pod.node.name;
            Probe::new(
                format!("the API server to the kubelet on {node}"),
                &[node],
                move || async move {
                    let log = call(self.api.pods(self.namespace).logs(&pod.name, &LogParams::default())).await;
                    require_line(&log.map_err(|error| error.to_string())?, scripts::LOG_LINE)
                },
            )
        };
        self.pods.iter().map(to_probe).collect()
    }

    fn exec(&'a self) -> Vec<Probe<'a>> {
        let to_probe = |pod: &'a TestPod<'a>| {
            let node = &pod.node.name;
            Probe::new(
                format!("the API server to the kubelet on {node}"),
                &[node],
                move || async move { require_line(&self.run_script(pod, "echo hello").await?.text, "hello") },
            )
        };
        self.pods.iter().map(to_probe).collect()
    }

    fn pod_to_pod(&'a self, pairs: &[Pair<'a>]) -> Vec<Probe<'a>> {
        let to_probe = |(from, to, address): (&'a TestPod<'a>, &'a TestPod<'a>, IpAddr)| {
            let script = scripts::fetch_name(address);
            self.probe(
                from,
                to.node,
                format!("the pod on {} ({address})", to.node.name),
                script,
                |output| require_line(&output.text, &to.name),
            )
        };
        with_each_address(pairs).map(to_probe).collect()
    }

    /// Runs one of the scripts that send full-size packets.
    async fn test_full_size_packets(&'a self, pairs: &[Pair<'a>], script_for: fn(IpAddr) -> String) -> TestResult {
        let to_probe = |(from, to, address): (&'a TestPod<'a>, &'a TestPod<'a>, IpAddr)| {
            let script = script_for(address);
            self.probe(
                from,
                to.node,
                format!("the pod on {} ({address})", to.node.name),
                script,
                |output| {
                    if output.succeeded {
                        Ok(())
                    } else {
                        Err(last_line(&output.text))
                    }
                },
            )
        };
        probe::run(Test::FullSizePackets, with_each_address(pairs).map(to_probe).collect()).await
    }

    /// Each pod calls one control plane, in turn.
    fn pod_to_api_server(&'a self, pairs: &[Pair<'a>]) -> Vec<Probe<'a>> {
        let control_planes: Vec<_> = self.cluster.nodes_with_role(Role::ControlPlane).collect();
        let path_count = if pairs.is_empty() {
            0
        } else {
            pairs.len().max(control_planes.len())
        };
        let paths = pairs.iter().cycle().zip(control_planes.iter().cycle().skip(1));
        let probes = paths.map(|((from, _), to)| self.knock(from, &to.identity, "API server", API_SERVER));
        probes.take(path_count).collect()
    }

    /// A pod reaches its own node from its own address, and another node from its node's address. Both are tried.
    fn pod_to_kubelet(&'a self, pairs: &[Pair<'a>]) -> Vec<Probe<'a>> {
        let mut probes = Vec::new();
        for (from, next) in pairs {
            probes.push(self.knock(from, from.node, "kubelet", KUBELET));
            if next.node != from.node {
                probes.push(self.knock(from, next.node, "kubelet", KUBELET));
            }
        }
        probes
    }

    fn knock(&'a self, from: &'a TestPod<'a>, to: &'a ClusterNode, server: &str, port: u16) -> Probe<'a> {
        let address = SocketAddr::new(to.addresses.primary(), port);
        let destination = format!("the {server} on {} ({address})", to.name);
        self.probe(from, to, destination, scripts::knock(address), |output| {
            let has_answered = output.text.contains("HTTP/1.0 400");
            if has_answered {
                Ok(())
            } else {
                Err(last_line(&output.text))
            }
        })
    }

    fn pod_to_service(&'a self, pairs: &[Pair<'a>], services: &[TestService<'a>]) -> Vec<Probe<'a>> {
        let mut probes = Vec::new();
        for (from, _) in pairs {
            let other = services.iter().find(|service| service.pod.name != from.name);
            let TestService { pod, addresses } = other.unwrap_or(&services[0]);
            for &address in addresses {
                let destination = format!("a Service ({address}) whose pod is on {}", pod.node.name);
                let name = &pod.name;
                probes.push(
                    self.probe(from, pod.node, destination, scripts::fetch_name(address), |output| {
                        require_line(&output.text, name)
                    }),
                );
            }
        }
        probes
    }

    async fn test_dns(&'a self, pairs: &[Pair<'a>], service: &TestService<'a>) -> TestResult {
        let dns_service = call(self.services("kube-system").get_opt("kube-dns")).await;
        if !self.cluster.kubeadm.runs_coredns() && matches!(dns_service, Ok(None)) {
            return TestResult::skipped(Test::Dns, "the cluster file leaves out CoreDNS");
        }

        let name = format!(
            "{}.{}.svc.{}",
            service.pod.name,
            self.namespace,
            self.cluster.dns_domain()
        );
        let look_up = |from: &'a TestPod<'a>, to, destination, server, address: IpAddr| {
            let script = scripts::look_up(&name, address.is_ipv6(), server);
            self.probe(from, to, destination, script, move |output| {
                require_line(&output.text, &format!("Address: {address}"))
            })
        };
        let mut probes = Vec::new();
        for ((from, _), &address) in pairs.iter().zip(service.addresses.iter().cycle()) {
            probes.push(look_up(
                from,
                from.node,
                "the cluster's DNS server".to_owned(),
                None,
                address,
            ));
        }

        // Through the Service, a retry would find another pod, and hide one that is ready but does not answer.
        let selector = ListParams::default().labels("k8s-app=kube-dns");
        let listed = call(self.api.pods("kube-system").list(&selector)).await;
        let dns_pods = listed
            .ok()
            .map(|list| list.items)
            .filter(|_| self.cluster.kubeadm.runs_coredns());
        let ready: Vec<_> = dns_pods
            .iter()
            .flatten()
            .filter_map(|pod| self.locate_if_ready(pod))
            .collect();
        for ((from, _), &(node, server)) in pairs.iter().cycle().zip(&ready) {
            let destination = format!("CoreDNS on {} ({server})", node.name);
            probes.push(look_up(from, node, destination, Some(server), service.addresses[0]));
        }

        let mut result = probe::run(Test::Dns, probes).await;
        if let (Status::Fail, Some(pods)) = (result.status, dns_pods) {
            result.summary += &match pods.len() {
                0 => "; CoreDNS has no pod".to_owned(),
                count => format!("; {} of CoreDNS's {count} pods are ready", ready.len()),
            };
        }
        result
    }

    /// Returns the node and the address of a pod that is ready, and is not being deleted.
    fn locate_if_ready(&self, pod: &Pod) -> Option<(&'a ClusterNode, IpAddr)> {
        let status = pod
            .status
            .as_ref()
            .filter(|_| pod.metadata.deletion_timestamp.is_none())?;
        let mut conditions = status.conditions.iter().flatten();
        conditions.find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
        let node = self
            .cluster
            .node(&pod.spec.as_ref()?.node_name.as_ref()?.parse().ok()?)?;
        Some((&node.identity, status.pod_ip.as_ref()?.parse().ok()?))
    }

    /// Returns the control planes whose API servers this machine reaches directly. A load balancer may be the only way.
    async fn reachable_api_servers(&self) -> Result<Vec<(&'a ClusterNode, ApiServer)>> {
        let mut servers = Vec::new();
        for node in self.cluster.nodes_with_role(Role::ControlPlane) {
            let endpoint = Endpoint::from_address(node.identity.addresses.primary(), API_SERVER);
            servers.push((&node.identity, ApiServer::new(&endpoint, self.kubeconfig)?));
        }
        let answers = join_all(servers.iter().map(|(_, server)| server.require_answer())).await;

        let mut reachable = Vec::new();
        for ((node, server), answer) in servers.into_iter().zip(answers) {
            match answer {
                Ok(()) => reachable.push((node, server)),
                Err(error) => print_stderr(&format!(
                    "note: this machine cannot reach {} directly ({error}), so its API server's path to the pods may \
                     go untested.",
                    node.name
                )),
            }
        }
        Ok(reachable)
    }

    /// The endpoint calls every pod, and each API server calls a pod on another node.
    fn api_server_to_pod<'b>(&'b self, servers: &'b [(&'a ClusterNode, ApiServer)]) -> Vec<Probe<'b>> {
        let fetch_name = move |server: &'b ApiServer, pod: &'b TestPod<'a>| async move {
            let path = format!(
                "/api/v1/namespaces/{}/pods/{}:{HTTP_PORT}/proxy/name",
                self.namespace, pod.name
            );
            require_line(
                &server.get_text(&path).await.map_err(|error| error.to_string())?,
                &pod.name,
            )
        };

        let mut probes = Vec::new();
        for pod in self.pods {
            let path = format!("the API server to the pod on {}", pod.node.name);
            probes.push(Probe::new(path, &[&pod.node.name], move || fetch_name(self.api, pod)));
        }
        for (node, server) in servers {
            if let Some(pod) = self.pods.iter().rfind(|pod| pod.node != *node) {
                let path = format!("the API server on {} to the pod on {}", node.name, pod.node.name);
                probes.push(Probe::new(path, &[&node.name, &pod.node.name], move || {
                    fetch_name(server, pod)
                }));
            }
        }
        probes
    }

    /// Makes a probe that runs `script` in the pod `from`, and lets `judge` say whether the path works.
    fn probe(
        &'a self,
        from: &'a TestPod<'a>,
        to: &'a ClusterNode,
        destination: String,
        script: String,
        judge: impl Fn(CommandOutput) -> Result<(), String> + Copy + 'a,
    ) -> Probe<'a> {
        let path = format!("the pod on {} to {destination}", from.node.name);
        Probe::new(path, &[&from.node.name, &to.name], move || {
            let script = script.clone();
            async move { judge(self.run_script(from, &script).await?) }
        })
    }

    async fn run_script(&self, pod: &TestPod<'_>, script: &str) -> Result<CommandOutput, String> {
        let output = self.api.exec(self.namespace, &pod.name, scripts::command(script)).await;
        output.map_err(|error| format!("`kubectl exec` fails: {error}"))
    }
}

/// Yields each pair once for every address of its second pod.
fn with_each_address<'a>(pairs: &[Pair<'a>]) -> impl Iterator<Item = (&'a TestPod<'a>, &'a TestPod<'a>, IpAddr)> {
    pairs
        .iter()
        .flat_map(|&(from, to)| to.addresses.iter().map(move |&address| (from, to, address)))
}

fn require_line(output: &str, expected: &str) -> Result<(), String> {
    if output.lines().any(|line| line.trim() == expected) {
        return Ok(());
    }
    Err(last_line(output))
}

fn last_line(output: &str) -> String {
    let line = output.lines().map(str::trim).rfind(|line| !line.is_empty());
    line.unwrap_or("the answer is empty").to_owned()
}
