//! etcd.conf and etcd.service for a member under systemd, and the units that take snapshots.

use std::net::Ipv4Addr;

use anyhow::Result;
use joinwright_model::net::EtcdUrl;
use joinwright_model::plan::Plan;
use joinwright_model::{join, paths, ports};
use serde_json::json;

use super::{Files, Templates};
use crate::config::{Cluster, Etcd};
use crate::state::lock::Lock;

pub fn render(plan: &Plan, cluster: &Cluster, lock: &Lock, templates: &Templates, files: &mut Files) -> Result<()> {
    let (Etcd::Systemd { token, settings, .. }, Some(member)) = (&cluster.etcd, plan.own_member()) else {
        return Ok(());
    };
    // The founding list decides the cluster's id, so it stays as it was, whoever has come or gone since.
    let initial_cluster = if member.initial {
        join(
            lock.etcd
                .initial_members
                .iter()
                .map(|member| format!("{}={}", member.name, member.peer_url)),
            ",",
        )
    } else {
        join(
            plan.etcd
                .members
                .iter()
                .map(|member| format!("{}={}", member.name, member.peer_url)),
            ",",
        )
    };
    let setting =
        |(flag, value): (&String, _)| json!({"variable": joinwright_model::etcd::variable_of(flag), "value": value});
    let values = json!({
        "member": member,
        "data_dir": plan.etcd.data_dir,
        "loopback_url": EtcdUrl::https(Ipv4Addr::LOCALHOST.into(), ports::ETCD_CLIENT),
        "initial_cluster": initial_cluster,
        "token": token,
        "settings": settings.iter().map(setting).collect::<Vec<_>>(),
        "pki": paths::ETCD_PKI,
        "conf": paths::ETCD_CONF,
        "user": paths::ETCD_USER,
    });
    files.config(paths::ETCD_CONF, templates.render("etcd.conf", &values)?)?;
    files.config(paths::ETCD_UNIT, templates.render("etcd.service", &values)?)
}

pub fn render_snapshots(plan: &Plan, templates: &Templates, files: &mut Files) -> Result<()> {
    let Some(snapshots) = &plan.etcd.snapshots else {
        return Ok(());
    };
    let seconds = snapshots.interval_seconds;
    let member = plan.etcd.data_dir.as_ref().map(|folder| format!("{folder}/member"));
    let values = json!({
        "dir": snapshots.dir,
        "seconds": seconds,
        "first": seconds.min(900),
        // A condition takes no quotes, and expands specifiers.
        "sign_of_the_join": member.as_deref().unwrap_or(paths::KUBELET_KUBECONFIG).replace('%', "%%"),
        "spare_folder": paths::SPARE_AGENT_FOLDER,
    });
    files.config(paths::SNAPSHOT_SERVICE, templates.render("snapshot.service", &values)?)?;
    files.config(paths::SNAPSHOT_TIMER, templates.render("snapshot.timer", &values)?)
}
