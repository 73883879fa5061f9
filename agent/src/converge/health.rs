//! Waits until a component that has restarted works. If it fails instead, the error quotes its own message.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use joinwright_model::net::Endpoint;
use joinwright_model::text_file::TextFile;
use joinwright_model::versions::Version;
use serde_json::Value as Json;

use super::action::Action;
use super::context::Converge;
use crate::facts::Facts;
use crate::facts::unit_failures::read_kubelet_files;
use crate::host::network::https::{Credentials, HttpClient};
use crate::host::systemd::{self, Unit};
use crate::host::{block_on, exec};
use crate::kube::json::elements;
use crate::kube::kubeadm::Component;
use crate::logs::unit::RecentRuns;
use crate::retry::{Retry, RetryError};

/// kubeadm's own limit for one component.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(5 * 60);
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A program that refuses its settings has ended by then, even if it answered its probe first.
const MIN_UPTIME: Duration = Duration::from_secs(3);
/// One probe may fail on a busy host.
const DOWN_AFTER: Duration = Duration::from_secs(2);

/// Repeats `attempt` for up to [`STEP_TIMEOUT`].
pub fn wait<T>(attempt: impl FnMut() -> Result<T, RetryError>) -> Result<T> {
    wait_until(Instant::now() + STEP_TIMEOUT, attempt)
}

pub fn wait_until<T>(deadline: Instant, attempt: impl FnMut() -> Result<T, RetryError>) -> Result<T> {
    let start = Instant::now();
    Retry::until(deadline)
        .every(POLL_INTERVAL)
        .run(attempt)
        .map_err(|error| match error {
            RetryError::Transient(reason) => anyhow!("after {} s, {reason}", start.elapsed().as_secs()),
            RetryError::Fatal(error) => error,
        })
}

/// Makes any error one that a later attempt may not have, as while a component starts.
pub fn transient(error: impl Into<anyhow::Error>) -> RetryError {
    RetryError::Transient(format!("{:#}", error.into()))
}

/// Sends the request of the pod's own readiness or liveness probe. A pod without an HTTP probe passes.
fn probe(component: Component, manifest: &Json) -> Result<(), RetryError> {
    let container = &manifest["spec"]["containers"][0];
    let probes = ["readinessProbe", "livenessProbe"].map(|kind| &container[kind]["httpGet"]);
    let Some(probe) = probes.into_iter().find(|probe| probe.is_object()) else {
        return Ok(());
    };
    let named_port = elements(&container["ports"]).find(|port| port["name"] == probe["port"]);
    let port = named_port.map_or(&probe["port"], |port| &port["containerPort"]);
    let address = probe["host"].as_str().and_then(|host| host.parse().ok());
    let Some((address, port)) = address.zip(port.as_u64().and_then(|port| port.try_into().ok())) else {
        return Ok(());
    };
    let path = probe["path"].as_str().unwrap_or("/");
    let reply = block_on(async {
        let endpoint = Endpoint::from_address(address, port);
        HttpClient::connect(&endpoint, probe["scheme"] == "HTTPS", &Credentials::default())
            .await?
            .get(path)
            .await
    })?;
    let problem = match reply {
        Ok(reply) if reply.status == 200 => return Ok(()),
        Ok(reply) => format!("HTTP {}", reply.status),
        Err(error) => error.to_string(),
    };
    Err(RetryError::Transient(format!(
        "{} fails its probe {path}: {problem}",
        component.name()
    )))
}

pub fn is_pod_down(component: Component) -> bool {
    let Ok(manifest) = component.read_manifest() else {
        return true;
    };
    Retry::within(DOWN_AFTER)
        .quietly()
        .run(|| probe(component, &manifest))
        .is_err()
}

/// Returns a transient error unless the pod runs as its manifest says, has started since `since`, and passes its probe.
pub fn require_working_pod(facts: &Facts, component: Component, since: SystemTime) -> Result<(), RetryError> {
    let manifest = component.read_manifest()?;
    let starting = || RetryError::Transient(format!("{} is starting", component.name()));
    let running = facts
        .running_container(component)
        .map_err(transient)?
        .ok_or_else(starting)?;
    if running.started < since
        || !facts
            .compare_with_running(component, &manifest, &running)
            .map_err(transient)?
            .is_empty()
    {
        return Err(RetryError::Transient(format!(
            "the old {} is stopping",
            component.name()
        )));
    }
    if running.started.elapsed().is_ok_and(|uptime| uptime < MIN_UPTIME) {
        return Err(starting());
    }
    probe(component, &manifest)
}

/// Returns a transient error unless this host's etcd member is part of a quorum.
pub fn require_live_etcd_member(facts: &Facts) -> Result<(), RetryError> {
    let status = facts.etcd_cluster_status().map_err(transient)?;
    let own = facts.expected.require_plan()?.local_etcd_member();
    match own.and_then(|member| status.find_by_peer_url(&member.peer_url)) {
        // A learner serves no linearizable read.
        Some(own) if own.member.is_learner => Ok(()),
        Some(own) => own
            .describe_problem()
            .map_or(Ok(()), |problem| Err(RetryError::Transient(problem))),
        None => Err(RetryError::Transient("etcd does not list this host's member".into())),
    }
}

/// Restarts a unit without waiting for it. Returns the time of the restart.
pub fn restart_unit(name: &str) -> Result<SystemTime> {
    exec::run("systemctl", &["daemon-reload"])?;
    // Stopping it first keeps the old process from being taken for the new one.
    exec::run("systemctl", &["stop", name])?;
    // After several recent starts, systemd would refuse another.
    let _ = exec::run("systemctl", &["reset-failed", name]);
    let now = SystemTime::now();
    exec::run("systemctl", &["start", "--no-block", name])?;
    Ok(now)
}

/// Fails if the unit has failed since `since`, and returns a transient error until it has run for a moment.
pub fn require_running_unit(
    name: &str,
    since: SystemTime,
    read_files: fn(&Unit) -> Vec<TextFile>,
) -> Result<(), RetryError> {
    let unit = systemd::show_units(&[name])?.pop().unwrap_or_default();
    if unit.time_active().is_some_and(|uptime| uptime >= MIN_UPTIME) {
        return Ok(());
    }
    let runs = RecentRuns::read(name).map_err(transient)?;
    if runs.count_failures_since(since) > 0
        && let Some(failure) = runs.into_latest_failure(&unit, &read_files(&unit))
    {
        let error = anyhow!("{name} has failed: {failure}");
        return Err(if failure.is_connection_error {
            transient(error)
        } else {
            RetryError::Fatal(error)
        });
    }
    Err(RetryError::Transient(format!("{name} is starting")))
}

/// What a kubelet has to show after a restart.
pub struct KubeletExpectation {
    /// Whether its Node was Ready before. If not, the cause lies elsewhere, and it need not be Ready afterwards.
    pub was_ready: bool,
    pub version: Option<Version>,
}

impl KubeletExpectation {
    /// If the step was interrupted, the Node's state before its first attempt counts.
    pub fn before(run: &Converge, action: Action) -> Self {
        let was_ready_at_first = run.unfinished.backup(action).is_some_and(|backup| backup.was_ready);
        Self {
            was_ready: was_ready_at_first || matches!(run.facts().own_node(), Ok(Ok(Some(node))) if node.ready),
            version: None,
        }
    }

    /// Waits for the kubelet that was started at `since`.
    pub fn wait(&self, run: &Converge, since: SystemTime) -> Result<()> {
        let renew_time = |facts: &Facts| Some(facts.node_lease().ok()?.as_ref()?.renew_time.clone());
        let first_renew_time = renew_time(&run.facts());
        wait(|| {
            require_running_unit("kubelet.service", since, read_kubelet_files)?;
            let facts = run.facts();
            if let Some(Err(error)) = facts.kubelet_health().map_err(transient)? {
                return Err(RetryError::Transient(format!("the kubelet is not healthy: {error}")));
            }
            if self
                .version
                .is_some_and(|wanted| facts.running_kubelet_version().is_ok_and(|running| running != wanted))
            {
                return Err(RetryError::Transient(
                    "the Node does not show the new version yet".into(),
                ));
            }
            if !self.was_ready {
                return Ok(());
            }
            // Until the new kubelet has reached the API server, the Node is only Ready from before.
            if renew_time(&facts).is_none_or(|time| Some(time) == first_renew_time) {
                return Err(RetryError::Transient(
                    "the kubelet has not renewed its Node's lease yet".into(),
                ));
            }
            match facts.own_node().map_err(transient)? {
                Ok(Some(node)) if node.ready => Ok(()),
                Ok(node) => {
                    let message = node
                        .as_ref()
                        .and_then(|node| node.condition("Ready"))
                        .map_or("", |ready| &ready.message);
                    Err(RetryError::Transient(format!("the Node is not Ready: {message}")))
                }
                Err(error) => Err(RetryError::Transient(format!("the Node cannot be read: {error}"))),
            }
        })
    }
}
