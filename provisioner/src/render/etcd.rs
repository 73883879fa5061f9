//! Renders etcd.conf and etcd.service for a member that runs under systemd, and the units that take snapshots.
//!
//! A `Plan` is what one node's bundle says about that node and the cluster, apart from the files to install.

use std::net::Ipv4Addr;

use anyhow::Result;
use joinwright_model::etcd::variable_for_flag;
use joinwright_model::net::EtcdUrl;
use joinwright_model::plan::Plan;
use joinwright_model::{join, paths, ports};
use serde_json::json;

use super::bundle::BundleFiles;
use super::templates::Templates;
use crate::config::{Cluster, Etcd};
use crate::state::lock::LockFile;

/// The longest time from a boot to the first snapshot.
const MAX_FIRST_SNAPSHOT_DELAY_SECONDS: u64 = 900;

/// Adds etcd.conf and etcd.service, if the node runs an etcd member under systemd.
pub fn render_member(
    plan: &Plan,
    cluster: &Cluster,
    lock: &LockFile,
    templates: &Templates,
    files: &mut BundleFiles,
) -> Result<()> {
    let Etcd::Systemd { token, settings, .. } = &cluster.etcd else {
        return Ok(());
    };
    let Some(member) = plan.local_etcd_member() else {
        return Ok(());
    };
    let initial_cluster = if member.initial {
        // An initial member is one of those that started the etcd cluster. It always gets the original list of members,
        // as `cluster.lock` records it, because etcd derives its cluster id from that list.
        let members = lock.etcd.initial_members.iter();
        join(
            members.map(|member| format!("{}={}", member.name, member.peer_url)),
            ",",
        )
    } else {
        let members = plan.etcd.members.iter();
        join(
            members.map(|member| format!("{}={}", member.name, member.peer_url)),
            ",",
        )
    };
    let settings: Vec<_> = settings
        .iter()
        .map(|(flag, value)| json!({"variable": variable_for_flag(flag), "value": value}))
        .collect();

    let values = json!({
        "member": member,
        "data_dir": plan.etcd.data_dir,
        "loopback_url": EtcdUrl::https(Ipv4Addr::LOCALHOST.into(), ports::ETCD_CLIENT),
        "initial_cluster": initial_cluster,
        "token": token,
        "settings": settings,
        "pki": paths::ETCD_PKI,
        "conf": paths::ETCD_CONF,
        "user": paths::ETCD_USER,
    });
    files.add_config(paths::ETCD_CONF, templates.render("etcd.conf", &values)?)?;
    files.add_config(paths::ETCD_UNIT, templates.render("etcd.service", &values)?)
}

/// Adds the service and the timer that take snapshots, if the node takes any.
pub fn render_snapshot_units(plan: &Plan, templates: &Templates, files: &mut BundleFiles) -> Result<()> {
    let Some(snapshots) = &plan.etcd.snapshots else {
        return Ok(());
    };
    // The service runs only if this path exists. The path appears when the node joins the cluster.
    let condition_path = match &plan.etcd.data_dir {
        Some(data_dir) => format!("{data_dir}/member"),
        None => paths::KUBELET_KUBECONFIG.to_owned(),
    };

    let values = json!({
        "dir": snapshots.dir,
        "seconds": snapshots.interval_seconds,
        "first": snapshots.interval_seconds.min(MAX_FIRST_SNAPSHOT_DELAY_SECONDS),
        // Only `%` is escaped: in a condition, systemd expands `%` specifiers but does not accept quotes.
        "condition_path": condition_path.replace('%', "%%"),
        // The service runs the spare copy of the agent in this folder, if the agent is not at its usual paths.
        "spare_folder": paths::FALLBACK_AGENT_DIR,
    });
    files.add_config(paths::SNAPSHOT_SERVICE, templates.render("snapshot.service", &values)?)?;
    files.add_config(paths::SNAPSHOT_TIMER, templates.render("snapshot.timer", &values)?)
}
