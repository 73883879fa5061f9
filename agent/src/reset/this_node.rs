//! Plans `reset`, which undoes this host's join.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use joinwright_common::durable;
use joinwright_model::bundle::FileMode;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::paths::{
    AGENT_CERT, AGENT_KEY, BOOT_SCRIPT, BOOT_SCRIPT_DONE_MARKER, ETCD_JOIN_CONF, ETCD_JOIN_DROP_IN,
};

use super::plan::RemovalPlan;
use super::{cleanup, leave_cluster, network};
use crate::etcd::data_dir::move_old_data_aside;
use crate::etcd::local;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::host::systemd::{self, AGENT_UNIT};
use crate::host::{exec, files};
use crate::keepalived::{self, ConfigAuthor};
use crate::kube::kubeadm::{KUBELET_CONFIG, is_kubeadm_running};
use crate::kube::kubeconfig::Kubeconfig;
use crate::state::pruning;

/// The files in which `bootstrap`, `converge` and `etcd restore` keep their state.
const BOOTSTRAP_STATE_FILES: [&str; 7] = [
    crate::state::bootstrap::IN_PROGRESS_PATH,
    // Other nodes' reports that a cluster exists, which prevent `kubeadm init`.
    crate::peer::vetoes::VETOES_FILE,
    crate::state::bootstrap::RESULT_PATH,
    crate::state::UNFINISHED_CONVERGE_PATH,
    crate::state::HAS_CONVERGED_PATH,
    crate::state::restore::UNFINISHED_RESTORE_PATH,
    crate::etcd::membership::static_pod::STOPPED_MANIFEST,
];

/// Builds the plan, and changes nothing. With `cleans_host_only`, the Node and the etcd member stay in the cluster.
pub fn build_plan(expected: ExpectedState, cleans_host_only: bool) -> Result<RemovalPlan> {
    ensure!(
        !is_kubeadm_running(&["init", "join"])?,
        "nothing was changed, because kubeadm is running on this host"
    );
    let facts = Facts::new(expected);
    let expected = &facts.expected;
    if let Some(error) = expected.read_errors().first() {
        bail!("nothing was changed, because {error}");
    }

    let mut plan = RemovalPlan::default();
    plan_disabling_boot_script(&facts, &mut plan)?;
    // The address moves on before this API server stops working. But the only control plane needs it in order to leave.
    let has_other_control_plane = expected.peers().iter().any(|peer| peer.roles.has(Role::ControlPlane));
    if has_other_control_plane {
        plan_giving_up_virtual_ip(&mut plan)?;
    }
    if !cleans_host_only {
        leave_cluster::plan_leaving(&facts, &mut plan)?;
    }
    if !has_other_control_plane {
        plan_giving_up_virtual_ip(&mut plan)?;
    }
    plan_disabling_unit(AGENT_UNIT, &mut plan)?;

    let needs_kubeadm_reset = has_kubeadm_files(&facts)? && expected.roles.runs_kubelet();
    if needs_kubeadm_reset {
        plan_kubeadm_reset(&facts, &mut plan)?;
    }
    if cleanup::has_managed_etcd_member(expected) {
        plan_etcd_cleanup(&facts, &mut plan)?;
    }

    // Clean up the network only on a kubeadm node. Elsewhere, the CNI's files and interfaces belong to something else,
    // such as k3s.
    let has_kubelet_in_bundle = expected.has_bundle() && expected.roles.runs_kubelet();
    if needs_kubeadm_reset || has_kubelet_in_bundle {
        network::plan_cleanup(&mut plan)?;
    }

    for path in BOOTSTRAP_STATE_FILES {
        plan.add_file_deletion(path)?;
    }
    if expected.is_pool_node() {
        plan.add_file_deletion(AGENT_CERT)?;
        plan.add_file_deletion(AGENT_KEY)?;
    }
    Ok(plan)
}

/// Plans to mark cloud-init's boot script as done. Otherwise the script would run `bootstrap` at the next boot, and
/// join the host again.
fn plan_disabling_boot_script(facts: &Facts, plan: &mut RemovalPlan) -> Result<()> {
    let expected = &facts.expected;
    if !expected.has_bundle() || !files::exists(BOOT_SCRIPT)? {
        return Ok(());
    }
    let bundle_name = expected.require_plan()?.bundle_name();
    let done_marker = if expected.is_pool_node() {
        // All hosts of a pool have the same script, and a clone of this host must still run it.
        let product_uuid = facts.machine_ids()?.product_uuid.as_deref().unwrap_or_default();
        format!("{bundle_name} {product_uuid}\n")
    } else {
        format!("{bundle_name}\n")
    };
    if files::read_text(BOOT_SCRIPT_DONE_MARKER)?.is_some_and(|file| file.text == done_marker) {
        return Ok(());
    }

    plan.add("keep cloud-init from joining this host at its next boot", move || {
        let path = Path::new(BOOT_SCRIPT_DONE_MARKER);
        let owner = None;
        durable::write(path, done_marker.as_bytes(), FileMode::PUBLIC, owner)
    });
    Ok(())
}

/// Plans to stop keepalived, if it runs for joinwright.
fn plan_giving_up_virtual_ip(plan: &mut RemovalPlan) -> Result<()> {
    if matches!(ConfigAuthor::read(), Ok(ConfigAuthor::Joinwright)) {
        plan_disabling_unit(keepalived::UNIT, plan)?;
    }
    Ok(())
}

/// Plans to stop and disable a systemd unit, if it is enabled, running or starting.
fn plan_disabling_unit(name: &'static str, plan: &mut RemovalPlan) -> Result<()> {
    let needs_disabling = systemd::show_units(&[name])?
        .iter()
        .any(|unit| unit.is_active_or_enabled() || unit.active_state == "activating");
    if needs_disabling {
        plan.add(format!("stop and disable {name}"), move || {
            exec::run("systemctl", &["disable", "--now", name])
        });
    }
    Ok(())
}

/// Whether this host has files from a `kubeadm init` or `kubeadm join`, finished or not.
fn has_kubeadm_files(facts: &Facts) -> Result<bool> {
    let has_kubelet_files = Kubeconfig::read_for_kubelet()?.is_some() || files::exists(KUBELET_CONFIG)?;
    // kubeadm writes admin.conf only on a control plane. Anywhere else, it is a copy that someone has put there.
    let has_leftovers = facts
        .leftover_files()?
        .iter()
        .any(|path| facts.expected.is_control_plane() || !path.ends_with("admin.conf"));
    Ok(has_kubelet_files || has_leftovers)
}

fn plan_kubeadm_reset(facts: &Facts, plan: &mut RemovalPlan) -> Result<()> {
    cleanup::ensure_reset_is_safe_for_etcd(&facts.expected).context("nothing was changed")?;

    let cri_socket = facts
        .kubelet_config()
        .ok()
        .and_then(|kubelet| kubelet.runtime_socket.clone());
    let description =
        "run `kubeadm reset`, which stops every pod on this host and empties /etc/kubernetes/pki and /var/lib/kubelet";
    plan.add(description, move || {
        cleanup::run_kubeadm_reset(cri_socket.as_deref())?;
        // `apply` keeps the files that it replaces in undo logs. One may hold a key that kubeadm has just deleted.
        pruning::prune_undo_logs();
        Ok(())
    });
    plan.notes
        .push("The iptables rules of kube-proxy and of the network plugin stay until the next reboot.".to_owned());
    Ok(())
}

/// Plans to move etcd's data aside. For a member under systemd, it also plans to stop the unit, and to delete the
/// settings that were written for its join.
fn plan_etcd_cleanup(facts: &Facts, plan: &mut RemovalPlan) -> Result<()> {
    let Some(data_dirs) = crate::facts::etcd::local_member::expected_data_dirs(facts) else {
        return Ok(());
    };
    let description = format!("move etcd's data in {} aside", data_dirs.data);

    if facts.expected.etcd.mode == EtcdMode::Stacked {
        if !cleanup::list_etcd_data(&data_dirs.data)?.is_empty() {
            plan.add(description, move || {
                cleanup::move_stacked_etcd_data_aside(&data_dirs.data).map(drop)
            });
        }
        return Ok(());
    }

    plan_disabling_unit(local::UNIT, plan)?;
    if files::exists(&format!("{}/member", data_dirs.data))? {
        plan.add(description, move || move_old_data_aside(&data_dirs).map(drop));
    }
    plan.add_file_deletion(ETCD_JOIN_CONF)?;
    plan.add_file_deletion(ETCD_JOIN_DROP_IN)
}
