//! On a control plane, keeps approving the kubelets' requests for serving certificates.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use joinwright_common::output::escape_control_characters;
use joinwright_model::names::Role;
use joinwright_model::report::Phase;

use super::server::AgentServer;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::kube::serving_certificates::{approve, list_pending};

const MIN_PAUSE: Duration = Duration::from_secs(5);
/// The pause is this many times as long as a round took, so that a large cluster's long list is read less often.
const PAUSE_FACTOR: u32 = 10;
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// Never returns. It does nothing unless the cluster file turns `serverTLSBootstrap` on.
pub async fn run(server: Arc<AgentServer>) {
    let plan = &server.bundle.manifest.plan;
    if !plan.node.roles.has(Role::ControlPlane) || !plan.kubernetes.approves_serving_certificates {
        return std::future::pending().await;
    }

    let mut logged = BTreeSet::new();
    loop {
        let started_at = Instant::now();
        let server = server.clone();
        match tokio::task::spawn_blocking(move || approve_pending(&server)).await {
            Ok(Ok(refusals)) => {
                refusals
                    .difference(&logged)
                    .for_each(|line| log::warn!("{}", one_line(line)));
                logged = refusals;
            }
            // It is no warning, because this is usual before the join, and the checks report an API server that is down.
            Ok(Err(error)) if logged.insert(format!("{error:#}")) => log::info!("{}", one_line(&format!("{error:#}"))),
            _ => {}
        }
        tokio::time::sleep((started_at.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}

/// Approves what it may. Returns a line for each other request, which says why it is not approved.
///
/// Those are not denied, so that an administrator can still approve them.
fn approve_pending(server: &AgentServer) -> Result<BTreeSet<String>> {
    let facts = Facts::new(ExpectedState::from_bundle(server.bundle.clone(), Some(Phase::PostJoin)));
    facts
        .admin_client()?
        .request("cannot approve serving certificates", async |client| {
            let mut refusals = BTreeSet::new();
            for request in list_pending(client, &|name| server.find_node(name)).await? {
                let subject = format!(
                    "the request {} of {} for a serving certificate",
                    request.name, request.user
                );
                if let Some(objection) = &request.objection {
                    refusals.insert(format!("not approving {subject}, because {objection}"));
                    continue;
                }
                match approve(client, &request).await {
                    Ok(true) => log::info!("{}", one_line(&format!("approved {subject}"))),
                    Ok(false) => {}
                    Err(error) => refusals.extend([format!("cannot approve {subject}: {error}")]),
                }
            }
            Ok(refusals)
        })
}

fn one_line(text: &str) -> String {
    escape_control_characters(text).replace('\n', " ")
}
