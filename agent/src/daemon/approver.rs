//! On a control plane, keeps approving the kubelets' requests for serving certificates.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use joinwright_common::output::escape_control_characters;
use joinwright_model::names::Role;
use joinwright_model::report::Phase;

use crate::bundle::Bundle;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::kube::serving_certificates::{approve, list_pending};

const MIN_PAUSE: Duration = Duration::from_secs(5);
/// The pause is this many times as long as a round took, so that a large cluster's long list is read less often.
const PAUSE_FACTOR: u32 = 10;
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// Never returns. It does nothing unless the cluster file turns `serverTLSBootstrap` on.
pub async fn run(bundle: Bundle) {
    let plan = &bundle.manifest.plan;
    if !plan.node.roles.has(Role::ControlPlane) || !plan.kubernetes.approves_serving_certificates {
        return std::future::pending().await;
    }

    let mut refused = BTreeSet::new();
    loop {
        let started_at = Instant::now();
        let bundle = bundle.clone();
        let already_refused = refused.clone();
        let round = tokio::task::spawn_blocking(move || approve_pending(bundle, &already_refused));
        // The checks report an API server that does not answer, and a kubelet that lacks its certificate.
        if let Ok(Ok(still_refused)) = round.await {
            refused = still_refused;
        }
        tokio::time::sleep((started_at.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}

/// Approves what it may. Returns the names of the other requests, and logs those that are not in `already_refused`.
///
/// They are not denied, so that an administrator can still approve them.
fn approve_pending(bundle: Bundle, already_refused: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let facts = Facts::new(ExpectedState::from_bundle(bundle, Some(Phase::PostJoin)));
    let plan = facts.expected.require_plan()?;
    facts
        .admin_client()?
        .request("cannot approve serving certificates", async |client| {
            let mut refused = BTreeSet::new();
            for request in list_pending(client, plan).await? {
                let subject = format!(
                    "the request {} of {} for a serving certificate",
                    request.name, request.user
                );
                let log_line = |line: String| escape_control_characters(&line).replace('\n', " ");
                match &request.objection {
                    None if approve(client, &request).await? => {
                        log::info!("{}", log_line(format!("approved {subject}")))
                    }
                    None => {}
                    Some(objection) => {
                        if !already_refused.contains(&request.name) {
                            log::warn!("{}", log_line(format!("not approving {subject}, because {objection}")));
                        }
                        refused.insert(request.name);
                    }
                }
            }
            Ok(refused)
        })
}
