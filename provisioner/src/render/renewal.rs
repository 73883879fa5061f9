//! Renders the units that renew the agent's certificate on a pool's node. The agent's service cannot do that, because
//! it changes nothing on its host.

use std::time::Duration;

use anyhow::Result;
use joinwright_model::paths;
use joinwright_model::plan::Plan;
use serde_json::json;

use super::bundle::BundleFiles;
use super::templates::Templates;
use crate::config::Cluster;

/// The timer runs at least this often within a certificate's lifetime, so that a renewal that fails is tried again.
const RUNS_PER_LIFETIME: u32 = 12;
const MAX_INTERVAL: Duration = Duration::from_secs(6 * 3600);

/// Adds the service and the timer to a pool's bundle.
pub fn render(plan: &Plan, cluster: &Cluster, templates: &Templates, files: &mut BundleFiles) -> Result<()> {
    if plan.own_pool.is_none() {
        return Ok(());
    }
    let interval = MAX_INTERVAL.min(cluster.certificate_validity / RUNS_PER_LIFETIME);
    let values = json!({"folder": paths::AGENT_PKI, "certificate": paths::AGENT_CERT, "seconds": interval.as_secs()});
    files.add_config(paths::RENEWAL_SERVICE, templates.render("renewal.service", &values)?)?;
    files.add_config(paths::RENEWAL_TIMER, templates.render("renewal.timer", &values)?)
}
