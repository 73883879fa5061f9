//! Changes kube-proxy's settings, and restarts it. This node's pod tries new settings before any other gets them.

use std::time::SystemTime;

use anyhow::{Context, Result};
use joinwright_common::x509::format_timestamp;
use serde_json::{Value as Json, json};
use time::OffsetDateTime;

use super::cluster_settings::{announce_change, put};
use crate::converge::action::Action;
use crate::converge::context::Converge;
use crate::converge::health::{self, transient};
use crate::converge::unfinished::Backup;
use crate::facts::Facts;
use crate::facts::pods::system::{KUBE_PROXY, PodState, daemon_set_of};
use crate::host::cri::Pod;
use crate::host::progress::fail_point;
use crate::kube::api::KUBE_PROXY_CONFIG;
use crate::kube::api::request::get_object;
use crate::retry::RetryError;

const DAEMON_SET: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";

pub fn change_settings(run: &mut Converge) -> Result<()> {
    announce_change(run)?;
    let facts = run.facts();
    let mut config_maps = facts.config_map_drift()?.iter();
    let Some(drift) = config_maps.find(|drift| drift.stored.kind == KUBE_PROXY_CONFIG.kind) else {
        // kube-proxy has gone since an interrupted run.
        return run.unfinished.finish(Action::ChangeKubeProxy);
    };
    let mut backup = Backup::default();
    backup
        .documents
        .insert(drift.stored.kind.to_owned(), drift.live.clone());

    let change = |run: &Converge| {
        put(run, KUBE_PROXY_CONFIG, &drift.wanted)?;
        fail_point("in ChangeKubeProxy");
        restart_own_pod(run)?;
        start_rolling_restart(run)
    };
    let recover = |run: &Converge| {
        let backup = run.unfinished.backup(Action::ChangeKubeProxy);
        let old = backup.and_then(|backup| backup.documents.get(KUBE_PROXY_CONFIG.kind));
        put(
            run,
            KUBE_PROXY_CONFIG,
            old.context("kube-proxy's earlier settings are not known")?,
        )?;
        restart_own_pod(run)
    };
    run.change_or_undo(Action::ChangeKubeProxy, backup, change, recover)?;

    // A node that is down holds up the DaemonSet, and must not stop this one.
    if let Err(error) = health::wait(|| require_finished_restart(&run.facts())) {
        run.add_note(format!(
            "The DaemonSet kube-proxy is still restarting its pods: {error:#}."
        ));
    }
    Ok(())
}

fn own_pods(facts: &Facts) -> Result<Vec<&Pod>> {
    let pods = facts.pods()?.iter();
    Ok(pods
        .filter(|pod| daemon_set_of(&pod.name) == Some(KUBE_PROXY) && pod.ready_sandbox_id.is_some())
        .collect())
}

/// Deletes this node's pod, as a kubelet may, and waits until its successor works.
pub fn restart_own_pod(run: &Converge) -> Result<()> {
    let since = SystemTime::now();
    let facts = run.facts();
    let old_pods = own_pods(&facts)?;
    if old_pods.is_empty() {
        return Ok(());
    }
    for pod in &old_pods {
        let path = format!("/api/v1/namespaces/{}", pod.name.replace('/', "/pods/"));
        facts
            .kubelet_client()?
            .request("kube-proxy's pod cannot be deleted", async |client| {
                let reply = client.delete(&path, &json!({})).await?;
                if reply.status == 404 {
                    Ok(())
                } else {
                    reply.json::<Json>().map(drop)
                }
            })?;
    }
    health::wait(|| {
        let facts = run.facts();
        let starting = RetryError::Transient("kube-proxy is starting".into());
        let pods = own_pods(&facts).map_err(transient)?;
        if pods.is_empty() || pods.iter().any(|pod| old_pods.iter().any(|old| old.uid == pod.uid)) {
            return Err(starting);
        }
        if let Some(failure) = facts.find_pod_failure(KUBE_PROXY, since) {
            return Err(RetryError::Fatal(failure));
        }
        let mut system_pods = facts.system_pods().map_err(transient)?.iter();
        if system_pods.any(|pod| pod.component == KUBE_PROXY && matches!(pod.state, PodState::Running)) {
            return Ok(());
        }
        Err(starting)
    })
}

/// Does what `kubectl rollout restart` does.
fn start_rolling_restart(run: &Converge) -> Result<()> {
    let annotations = json!({"kubectl.kubernetes.io/restartedAt": format_timestamp(OffsetDateTime::now_utc())});
    let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
    run.facts()
        .admin_client()?
        .request("the DaemonSet kube-proxy cannot be restarted", async |client| {
            client.patch(DAEMON_SET, &patch).await?.json::<Json>().map(drop)
        })
}

fn require_finished_restart(facts: &Facts) -> Result<(), RetryError> {
    let daemon_set = facts.read_as_admin("its state cannot be read", async |client| {
        get_object(client, DAEMON_SET).await
    });
    let daemon_set = daemon_set.map_err(transient)?.unwrap_or_default();
    let status = &daemon_set["status"];
    let count = |key: &str| status[key].as_u64().unwrap_or_default();
    let is_current = status["observedGeneration"] == daemon_set["metadata"]["generation"];
    let updated = if is_current {
        count("updatedNumberScheduled").min(count("numberAvailable"))
    } else {
        0
    };
    let desired = count("desiredNumberScheduled");
    if is_current && updated >= desired {
        return Ok(());
    }
    Err(RetryError::Transient(format!(
        "{updated} of kube-proxy's {desired} pods have restarted"
    )))
}
