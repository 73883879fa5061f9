//! Renders each node's bundle: the files that go on its host, and node.json, which lists them and holds the node's
//! settings (its `Plan`).

/// A bundle in memory, and the list that collects its files.
mod bundle;
/// Calico's settings, if it keeps its state in etcd.
mod calico;
/// Certificates, keys and the bootstrap token.
mod credentials;
/// The proxy and the registry mirrors.
pub mod downloads;
/// etcd's config and unit, and the units that take snapshots.
mod etcd;
/// The host name, /etc/hosts, sysctls and kernel modules.
mod host;
/// kubeadm's init and join configs.
mod kubeadm;
/// The units that renew the agent's certificate on a pool's node.
mod renewal;
/// The text templates that are built into the program.
pub mod templates;
/// The cluster file's `files`, and the Kubernetes manifests.
mod user_files;

use anyhow::Result;
use joinwright_model::plan::Plan;

use crate::config::{Cluster, Node};
use crate::inputs::InputFile;
use crate::plan::Planner;
use crate::progress;
use crate::state::lock::LockFile;
pub use bundle::{Bundle, BundleFiles, manifest_digest};
pub use credentials::Credentials;
use templates::Templates;

/// Renders every node's bundle, in the order of their names, and then every pool's. The caller has to set each bundle's
/// generation, which is its version number. `lock` is `cluster.lock`, which records what earlier renders decided.
pub fn render_bundles(
    cluster: &Cluster,
    lock: &LockFile,
    credentials: &Credentials<'_>,
    inputs: &[InputFile],
) -> Result<Vec<Bundle>> {
    let templates = Templates::new()?;
    let planner = Planner::new(cluster, lock, credentials::ca_hash(lock));

    let nodes = cluster.nodes_and_pool_templates().collect();
    progress::map_in_parallel("bundles", nodes, |&node| {
        let plan = planner.plan(node)?;
        render_bundle(plan, node, cluster, lock, credentials, inputs, &templates)
    })
}

fn render_bundle(
    plan: Plan,
    node: &Node,
    cluster: &Cluster,
    lock: &LockFile,
    credentials: &Credentials<'_>,
    inputs: &[InputFile],
    templates: &Templates,
) -> Result<Bundle> {
    let mut files = render_files_from_plan_alone(&plan, templates)?;
    etcd::render_member(&plan, cluster, lock, templates, &mut files)?;
    downloads::render(&plan, cluster, templates, &mut files)?;
    kubeadm::render(&plan, node, cluster, credentials.bootstrap_token(&plan), &mut files)?;
    credentials.render(&plan, cluster, &mut files)?;
    renewal::render(&plan, cluster, templates, &mut files)?;
    user_files::render(&plan, inputs, credentials.are_placeholders(), &mut files)?;
    Ok(files.into_bundle(plan, credentials.are_placeholders()))
}

/// Renders the files that depend on nothing but the plan.
pub fn render_files_from_plan_alone(plan: &Plan, templates: &Templates) -> Result<BundleFiles> {
    let mut files = BundleFiles::default();
    host::render(plan, templates, &mut files)?;
    etcd::render_snapshot_units(plan, templates, &mut files)?;
    calico::render(plan, templates, &mut files)?;
    Ok(files)
}
