//! Recovers from a `kubeadm join` that failed or was interrupted: undoes it if that is still safe, or else finishes it.

use anyhow::{Context, Result, bail};
use joinwright_common::files::none_if_missing;
use joinwright_common::pki::{PemPair, generate_key};
use joinwright_model::names::Role;
use joinwright_model::report::Phase;
use joinwright_model::versions::KubeadmRelease;

use super::{command, etcd_member};
use crate::bootstrap::context::{Bootstrap, kubelet_has_certificate};
use crate::host::{exec, files};
use crate::kube::join_certificate;
use crate::kube::kubeadm::{BOOTSTRAP_KUBECONFIG, MANIFESTS_DIR};
use crate::reset::cleanup;
use crate::retry::RetryError;

pub const RESUME_ADVICE: &str = "The join has gone too far to be undone. Run `bootstrap` again to resume it";
const CRI_SOCKET_ANNOTATION: &str = "kubeadm.alpha.kubernetes.io/cri-socket";

/// Recovers from an unfinished join. Afterwards the host has either joined, or has nothing left of the join.
pub fn finish_or_undo(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    if is_too_late_to_undo(bootstrap)? {
        finish_join(bootstrap)?;
    } else {
        undo_join(bootstrap)?;
    }
    bootstrap.set_kubeadm_in_progress(None)
}

/// Whether undoing the join would harm the cluster: the kubelet has its certificate, or the etcd member may be a voter.
pub fn is_too_late_to_undo(bootstrap: &Bootstrap<'_>) -> Result<bool> {
    let has_etcd_manifest = files::exists(&format!("{MANIFESTS_DIR}/etcd.yaml"))?;
    let may_be_voter = match etcd_member::find_stacked_member(bootstrap) {
        Ok(Some(member)) => !member.is_learner,
        Ok(None) => false,
        // etcd cannot say, so assume the worst.
        Err(_) => true,
    };
    Ok(kubelet_has_certificate()? || (has_etcd_manifest && may_be_voter))
}

/// Runs `kubeadm reset`, removes this host's etcd learner, and moves the learner's data aside.
fn undo_join(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    cleanup::ensure_reset_is_safe_for_etcd(&bootstrap.expected(Phase::PreJoin))
        .context("cannot undo the unfinished `kubeadm join`")?;
    let cri_socket = None;
    cleanup::run_kubeadm_reset(cri_socket)?;
    bootstrap.record_change("undid an unfinished `kubeadm join`");

    bootstrap.retry(etcd_member::remove_learner)?;
    let plan = bootstrap.plan();
    if etcd_member::join_adds_member(plan)
        && let Some(data_dir) = &plan.etcd.data_dir
        && let Some(destination) = cleanup::move_stacked_etcd_data_aside(data_dir.as_str())?
    {
        bootstrap.record_change(format!("moved the etcd learner's data to {destination}"));
    }

    // `kubeadm reset` has deleted the CAs, so install them again.
    bootstrap.apply_bundle()
}

/// Does what is left of `kubeadm join`.
fn finish_join(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    exec::run("systemctl", &["start", "kubelet.service"])?;
    if bootstrap.plan().node.roles.has(Role::ControlPlane) {
        finish_control_plane_join(bootstrap)?;
    }

    bootstrap.retry(require_kubelet_certificate)?;
    bootstrap.retry(annotate_cri_socket)?;
    none_if_missing(std::fs::remove_file(BOOTSTRAP_KUBECONFIG))?;
    bootstrap.record_change("completed an unfinished `kubeadm join`");
    Ok(())
}

/// Runs `kubeadm join` again on a control plane, without the phases that cannot be repeated.
fn finish_control_plane_join(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    // This host issues its own join certificate, which `kubeadm join` uses in place of a token. The other control
    // planes may be unable to, because etcd may have no quorum until this host's member runs again.
    let key = generate_key()?;
    let join_certificate = PemPair {
        public: join_certificate::issue(bootstrap.plan().node.name.as_str(), &key)?.into(),
        private: key.serialize_pem().into(),
    };
    if !kubelet_has_certificate()? {
        command::write_kubeconfig(bootstrap, &join_certificate, BOOTSTRAP_KUBECONFIG)?;
        exec::run("systemctl", &["restart", "kubelet.service"])?;
    }

    // The membership lock in etcd makes control planes join one at a time. It is held until kubeadm has exited.
    let (is_voter, _membership_lock) = bootstrap.retry(|bootstrap| {
        let facts = bootstrap.pre_join_facts();
        facts
            .require_api_server()
            .map_err(|error| RetryError::Transient(error.reason))?;
        let member = etcd_member::find_stacked_member(bootstrap).map_err(RetryError::Transient)?;
        let is_voter = member.is_some_and(|member| !member.is_learner);
        let membership_lock = etcd_member::take_membership_lock(bootstrap)?;
        Ok((is_voter, membership_lock))
    })?;

    let kubeadm_version = bootstrap
        .pre_join_facts()
        .kubeadm_version()?
        .context("kubeadm is not installed")?;
    let mut skipped_phases = vec!["preflight", "check-etcd", "kubelet-start"];
    if is_voter {
        skipped_phases.extend_from_slice(KubeadmRelease::etcd_join_phases(kubeadm_version));
    }

    if let Err(failure) = command::run_kubeadm_join(bootstrap, &join_certificate, &skipped_phases)? {
        bail!("{failure}\n{RESUME_ADVICE}");
    }
    Ok(())
}

fn require_kubelet_certificate(bootstrap: &mut Bootstrap<'_>) -> Result<(), RetryError> {
    if kubelet_has_certificate()? {
        return Ok(());
    }
    let mut reason = "the kubelet has no certificate yet".to_owned();
    if let Ok(Some(failure)) = bootstrap.post_join_facts().kubelet_failure() {
        reason += &format!(", and fails to start: {failure}");
    }
    Err(RetryError::Transient(reason))
}

/// Annotates the Node with the container runtime's socket, if this version of kubeadm does so.
///
/// `kubeadm join` sets the annotation last, in a phase that cannot be run again.
pub fn annotate_cri_socket(bootstrap: &mut Bootstrap<'_>) -> Result<(), RetryError> {
    let facts = bootstrap.post_join_facts();
    if !facts
        .kubeadm_version()?
        .is_some_and(KubeadmRelease::annotates_cri_socket)
    {
        return Ok(());
    }

    let socket = facts.cri_sockets()?.first().context("no container runtime answers")?;
    let socket_url = format!("unix://{}", socket.path);
    let client = facts
        .kubelet_client()
        .map_err(|error| RetryError::Transient(error.reason))?;
    client
        .annotate_node(&facts.expected.name, CRI_SOCKET_ANNOTATION, &socket_url)
        .map_err(|error| RetryError::Transient(error.to_string()))
}
