//! Joins this host to a running cluster with `kubeadm join`.
//!
//! No bootstrap token is used. A control plane's agent issues a join certificate instead: a short-lived client
//! certificate for this node's name.

/// Writes the config for `kubeadm join`, and runs it.
mod command;
/// What a joining control plane has to do in etcd.
mod etcd_member;
/// Finishes or undoes a join that failed or was interrupted.
mod recovery;

use anyhow::{Context, Result, bail};
use joinwright_common::output::print_stderr;
use joinwright_common::pki::{PemPair, generate_key};
use joinwright_model::report::Phase;
use rcgen::{KeyPair, PublicKeyData};

use super::context::{Bootstrap, kubelet_has_certificate};
use super::kubeadm::KubeadmFailure;
use super::{gate, rehearsal};
use crate::checks::Gate;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::peer::lease_observer::LeaseObserver;
use crate::peer::protocol::JOIN_CERTIFICATE_ROUTE;
use crate::retry::RetryError;
use crate::state::bootstrap::Operation;
pub use recovery::{annotate_cri_socket, finish_or_undo};

/// Joins the cluster, and tries once more if kubeadm fails.
///
/// The first try can fail merely because something restarts on another node, and a second try costs little.
pub fn run(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    let mut result = join_or_recover(bootstrap)?;
    if result.as_ref().is_err_and(|failure| !failure.is_crash_loop) {
        result = join_or_recover(bootstrap)?;
    }
    if let Err(failure) = result {
        bail!("{failure}\nNothing of the join is left on this host");
    }
    Ok(())
}

/// Tries the join once. The inner error means that kubeadm failed, and that nothing of the join is left on the host.
fn join_or_recover(bootstrap: &mut Bootstrap<'_>) -> Result<Result<(), KubeadmFailure>> {
    let Err(failure) = prepare_and_join(bootstrap)? else {
        bootstrap.record_change("joined the cluster with `kubeadm join`");
        bootstrap.set_kubeadm_in_progress(None)?;
        crate::state::record_agreement_with_bundle(bootstrap.plan())?;
        return Ok(Ok(()));
    };

    if failure.is_in_preflight {
        // kubeadm has changed nothing yet.
        bootstrap.set_kubeadm_in_progress(None)?;
        return Ok(Err(failure));
    }

    if failure.is_crash_loop && recovery::is_too_late_to_undo(bootstrap)? {
        // Finishing the join would only wait for the same component.
        bail!("{failure}\n{}", recovery::RESUME_ADVICE);
    }

    print_stderr(&failure.to_string());
    finish_or_undo(bootstrap).with_context(|| format!("{failure}\nRecovering from that did not succeed either"))?;
    if kubelet_has_certificate()? {
        // The recovery finished the join.
        return Ok(Ok(()));
    }
    Ok(Err(failure))
}

/// Waits until the host is ready to join, and then runs `kubeadm join`. The inner error means that kubeadm failed.
fn prepare_and_join(bootstrap: &mut Bootstrap<'_>) -> Result<Result<(), KubeadmFailure>> {
    let key = generate_key()?;
    let mut lease_observer = LeaseObserver::default();

    // The membership lock in etcd makes control planes join one at a time. It is held until kubeadm has exited.
    let (join_certificate, _membership_lock) = bootstrap.retry(|bootstrap| {
        etcd_member::remove_stale_member(bootstrap)?;

        let mut expected = bootstrap.expected(Phase::PreJoin);
        expected.cluster_exists = true;
        let join_certificate = request_join_certificate(&expected, &key, &mut lease_observer)?;

        // Take the lock to wait until no other control plane is joining, since its unfinished join would fail the
        // checks. Release the lock immediately, so that the checks do not hold up a repair of etcd.
        drop(etcd_member::take_membership_lock(bootstrap)?);

        // Run the checks that must pass before kubeadm starts.
        expected.join_certificate = Some([&*join_certificate.public, &join_certificate.private].concat());
        gate::check(bootstrap, Gate::BeforeKubeadm, &expected)?;
        // If the cluster's config cannot be read, kubeadm will say so.
        rehearsal::try_kubelet_config(
            bootstrap,
            Facts::new(expected).get_stored_kubelet_config().ok().flatten(),
        )?;

        let membership_lock = etcd_member::take_membership_lock(bootstrap)?;
        Ok((join_certificate, membership_lock))
    })?;

    bootstrap.set_kubeadm_in_progress(Some(Operation::Join))?;
    let skipped_phases = [];
    command::run_kubeadm_join(bootstrap, &join_certificate, &skipped_phases)
}

/// Asks the control planes' agents for a join certificate for `key`.
///
/// They issue none while a kubelet may be running under this node's name. `lease_observer` compares their replies from
/// one attempt to the next, to tell whether that kubelet is still alive.
pub fn request_join_certificate(
    expected: &ExpectedState,
    key: &KeyPair,
    lease_observer: &mut LeaseObserver,
) -> Result<PemPair, RetryError> {
    let public_key = hex::encode(key.subject_public_key_info());
    let replies = expected
        .control_plane_agents()?
        .request(JOIN_CERTIFICATE_ROUTE, &public_key)?;
    let certificate: String = lease_observer.granted_unless_name_in_use(&expected.name, replies)?;
    Ok(PemPair {
        public: certificate.into(),
        private: key.serialize_pem().into(),
    })
}
