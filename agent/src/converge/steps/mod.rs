//! Carries out each kind of step. A step reads the node's state again, so it can be repeated after an interruption.

/// Renews kubeadm's certificates and the kubelet's, and issues certificates with new names.
mod certificates;
/// Updates kubeadm's ConfigMaps.
mod cluster_settings;
/// Restarts and upgrades etcd under systemd, takes snapshots, and locks the membership.
mod etcd;
/// Has the new version's programs try the cluster file's flags.
mod flag_trial;
/// Changes kube-proxy's settings, and restarts it.
mod kube_proxy;
/// Restarts, drains and upgrades the kubelet.
mod kubelet;
/// Replaces a static pod.
mod static_pods;
/// Installs kubeadm, and upgrades a control plane with it.
mod upgrade;

use anyhow::Result;

use super::action::Action;
use super::context::Converge;
use super::health;
use super::plan::Step;
use crate::bootstrap::{self, addons, service};
use crate::peer::protocol::NodeUpdate;
pub use kubelet::DrainTimedOut;

pub fn carry_out(run: &mut Converge, step: &Step) -> Result<()> {
    match step.action {
        Action::UpdateAgent => run_part_of_bootstrap(run, |bootstrap| {
            service::plan_changes(bootstrap)?
                .iter()
                .try_for_each(service::ServiceChange::perform)
        }),
        Action::InstallBundle => run_part_of_bootstrap(run, bootstrap::install_bundle),
        Action::RenewKubeletCertificate => certificates::renew_kubelet_certificate(run),
        Action::RenewCertificates => certificates::renew(run, step.is_repair),
        Action::RestartContainerd => kubelet::restart_containerd(run),
        Action::UpgradeEtcd => etcd::upgrade(run, step.is_repair),
        Action::RestartEtcd => etcd::restart(run, step.is_repair),
        Action::InstallKubeadm => upgrade::install_kubeadm(run),
        Action::PrepareUpgrade => upgrade::prepare(run),
        Action::UpgradeControlPlane => upgrade::upgrade_control_plane(run),
        Action::ReissueCertificates => certificates::reissue(run),
        Action::ReplacePod(component) => static_pods::replace(run, component, step.is_repair),
        Action::RestartKubelet => kubelet::restart(run),
        Action::ChangeKubeProxy => kube_proxy::change_settings(run),
        Action::RestartKubeProxy => kube_proxy::restart_own_pod(run),
        Action::UploadSettings => cluster_settings::upload(run),
        Action::UpgradeKubelet => kubelet::upgrade(run),
        Action::ApplyAddons => run_part_of_bootstrap(run, addons::apply_missing),
        Action::SetLabelsAndTaints => update_node(run, &NodeUpdate::ApplySettings(run.facts().wanted_node_settings()?)),
        Action::Uncordon => update_node(run, &NodeUpdate::Uncordon),
    }
}

fn run_part_of_bootstrap(run: &mut Converge, part: fn(&mut bootstrap::Bootstrap<'_>) -> Result<()>) -> Result<()> {
    let ((), notes) = run.with_bootstrap(part)?;
    // They have been printed.
    let new_notes: Vec<_> = notes.into_iter().filter(|note| !run.notes.contains(note)).collect();
    run.notes.extend(new_notes);
    Ok(())
}

fn update_node(run: &Converge, update: &NodeUpdate) -> Result<()> {
    health::wait(|| run.update_node(update)).map(drop)
}
