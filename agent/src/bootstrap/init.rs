//! Runs `kubeadm init` on the founder, the one control plane that the cluster file chooses to initialise the cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use joinwright_model::names::EtcdMode;
use joinwright_model::report::Phase;

use super::context::Bootstrap;
use super::{gate, init_guard, kubeadm};
use crate::checks::Gate;
use crate::facts::Facts;
use crate::host::files;
use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;
use crate::kube::kubeadm::MANIFESTS_DIR;
use crate::peer::init_decision::InitTarget;
use crate::peer::vetoes::StoredVetoes;
use crate::retry::RetryError;
use crate::state::bootstrap::Operation;

/// How long to wait for the load balancer before going on without it. This is half of the default `--timeout`.
const LOAD_BALANCER_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Returns whether this host must run `kubeadm init`. If not, it must join.
///
/// The founder waits here until either an API server answers, or it is safe to initialise the cluster.
pub fn should_run(bootstrap: &mut Bootstrap<'_>) -> Result<bool> {
    if !bootstrap.plan().is_founder() {
        return Ok(false);
    }

    let mut load_balancer_wait_start = None;
    bootstrap.retry(|bootstrap| {
        let facts = bootstrap.pre_join_facts();
        if facts.api_server()?.is_ok() {
            // The cluster exists. Store that, so that a later run does not start `kubeadm init` even if the cluster
            // does not answer then.
            StoredVetoes::read(bootstrap.plan())?.record_running_cluster(bootstrap.plan())?;
            return Ok(false);
        }

        init_guard::require_no_existing_cluster(bootstrap, &facts, InitTarget::Kubernetes)?;
        require_load_balancer(bootstrap, &facts, &mut load_balancer_wait_start)?;
        // Run the checks that must pass before kubeadm starts.
        gate::check(bootstrap, Gate::BeforeKubeadm, &bootstrap.expected(Phase::PreJoin))?;
        init_guard::require_no_cluster_in_etcd(bootstrap, &bootstrap.pre_join_facts())?;
        Ok(true)
    })
}

pub fn wait_for_load_balancer(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    let mut wait_start = None;
    bootstrap.retry(|bootstrap| require_load_balancer(bootstrap, &bootstrap.pre_join_facts(), &mut wait_start))
}

/// Returns a transient error while nothing listens at the API endpoint. `wait_start` records when the wait began.
///
/// `kubeadm init` reaches its own API server through the endpoint, and fails late if nothing forwards the connection.
fn require_load_balancer(
    bootstrap: &Bootstrap<'_>,
    facts: &Facts,
    wait_start: &mut Option<Instant>,
) -> Result<(), RetryError> {
    // A timeout proves nothing: some clouds' load balancers drop packets until a backend is healthy.
    let Err(RequestError::Connection(failure @ (Reachability::Refused | Reachability::HostDown))) =
        facts.api_server()?
    else {
        return Ok(());
    };

    // A static pod may be the load balancer, such as kube-vip or HAProxy. It starts only during `kubeadm init`.
    let has_static_pod = files::list_names(MANIFESTS_DIR)?
        .iter()
        .any(|name| !name.starts_with('.'));
    // The cluster file can waive a check, which means that its failure is accepted.
    let is_waived = bootstrap.plan().agent.waive.contains_key("cluster.api");
    let has_timed_out = wait_start.get_or_insert_with(Instant::now).elapsed() > LOAD_BALANCER_TIMEOUT;
    if has_static_pod || is_waived || has_timed_out || !facts.needs_load_balancer()? {
        return Ok(());
    }

    Err(RetryError::Transient(format!(
        "nothing listens at the endpoint {} ({failure}), and `kubeadm init` has to reach this host through it. Start \
         the load balancer. In case it only listens once an API server is up, `bootstrap` goes on anyway after {}",
        bootstrap.plan().kubernetes.endpoint,
        humantime::format_duration(LOAD_BALANCER_TIMEOUT)
    )))
}

/// Runs `kubeadm init`. It skips `skipped_phases`, as well as the `skipPhases` in the bundle's config.
pub fn run(bootstrap: &mut Bootstrap<'_>, skipped_phases: &[&str]) -> Result<()> {
    let config_path = bootstrap.plan().kubernetes.init_config.clone();
    let config_path = config_path.context("the bundle has no config for `kubeadm init`")?;
    let config = kubeadm::read_config(&bootstrap.bundle, config_path.as_str())?;
    let skip_flag = kubeadm::skip_phases_flag(&config, skipped_phases);
    let arguments = [
        "init",
        "--config",
        config_path.as_str(),
        "--skip-token-print",
        &skip_flag,
    ];

    bootstrap.set_kubeadm_in_progress(Some(Operation::Init))?;
    let Err(failure) = kubeadm::run(bootstrap, &arguments)? else {
        bootstrap.record_change("initialised the cluster with `kubeadm init`");
        return bootstrap.set_kubeadm_in_progress(None);
    };

    if bootstrap.pre_join_facts().leftover_files()?.is_empty() {
        // kubeadm wrote nothing, so there is nothing to resume.
        bootstrap.set_kubeadm_in_progress(None)?;
        bail!("{failure}");
    }
    if bootstrap.plan().etcd.mode == EtcdMode::Stacked {
        bail!("{failure}\nRun `bootstrap` again to resume, or run `joinwright-agent reset --local` to start over");
    }
    bail!("{failure}\nRun `bootstrap` again to resume")
}

/// Finishes an interrupted `kubeadm init` by running it again. kubeadm keeps the files that already exist.
///
/// An interrupted `kubeadm init` is never undone, because etcd may already have accepted writes.
pub fn resume(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    if bootstrap.pre_join_facts().leftover_files()?.is_empty() {
        return bootstrap.set_kubeadm_in_progress(None);
    }

    // Make sure that no other cluster was initialised in the meantime. A node that has joined must belong to another
    // cluster, because this host lets no node join until its `kubeadm init` has finished.
    bootstrap.retry(|bootstrap| {
        let facts = bootstrap.pre_join_facts();
        match init_guard::require_no_existing_cluster(bootstrap, &facts, InitTarget::Kubernetes) {
            Err(RetryError::Transient(reason)) => Err(RetryError::Transient(format!(
                "{reason}\n  This host has an unfinished `kubeadm init`. To abandon it, run \
                 `joinwright-agent reset --local` on this host"
            ))),
            other => other,
        }
    })?;
    // The preflight checks would fail on the files that the first run wrote.
    let skipped_phases = ["preflight"];
    run(bootstrap, &skipped_phases)
}
