//! Renews kubeadm's certificates and the kubelet's, and issues the servers' certificates with new names.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Result, ensure};
use joinwright_common::durable;
use joinwright_common::pki::{PemPair, generate_key};
use joinwright_model::bundle::FileMode;
use joinwright_model::join;
use joinwright_model::paths::KUBERNETES_PKI;
use serde_json::{Value as Json, json};
use time::OffsetDateTime;

use crate::bootstrap::join::request_join_certificate;
use crate::bootstrap::kubeadm_files;
use crate::converge::action::Action;
use crate::converge::context::Converge;
use crate::converge::health;
use crate::converge::plan::is_due;
use crate::converge::unfinished::Backup;
use crate::facts::Facts;
use crate::host::file_state::FileState;
use crate::host::progress::{fail_point, report_progress};
use crate::kube::join_certificate;
use crate::kube::kubeadm::KUBELET_CLIENT_CERT;
use crate::kube::kubeadm_certificates::KubeadmCertificate;
use crate::kube::kubeadm_workspace::{KubeadmSettings, KubeadmWorkspace};
use crate::peer::lease_observer::LeaseObserver;
use crate::retry::{Retry, RetryError};

/// Renews the certificates that are near their end, or past it. Later steps restart the pods that have to read them.
pub fn renew(run: &mut Converge, has_expired: bool) -> Result<()> {
    undo_interrupted_writes(run, Action::RenewCertificates)?;
    let facts = run.facts();
    let now = OffsetDateTime::now_utc();
    let certificates = facts.kubeadm_certificates()?.iter();
    let due: Vec<_> = certificates
        .filter(|(_, certificate)| is_due(certificate, now))
        .map(|(row, _)| *row)
        .collect();
    let workspace = KubeadmWorkspace::new(&settings_for_installed_kubeadm(&facts)?)?;

    let renew = |_: &Converge| {
        for row in &due {
            workspace.run(&["certs", "renew", row.name])?;
            kubeadm_files::sync_to_disk();
            // kubeadm succeeds without renewing if it has no key for the CA.
            let is_renewed = row.read()?.is_some_and(|certificate| !is_due(&certificate, now));
            ensure!(
                is_renewed,
                "kubeadm has not renewed {}. Its CA may have no key on this host",
                row.path
            );
            report_progress(&format!("renewed {}", row.path));
            fail_point("in RenewCertificates");
        }
        Ok(())
    };
    run.change_or_undo(Action::RenewCertificates, backup_of(&due)?, renew, |_| Ok(()))?;
    if has_expired {
        // The kubelet waits for up to five minutes before it starts a pod that has kept crashing, unless it restarts.
        health::restart_unit("kubelet.service")?;
    }
    Ok(())
}

/// Issues each certificate whose names differ, with a new key. The servers load it by themselves.
pub fn reissue(run: &mut Converge) -> Result<()> {
    undo_interrupted_writes(run, Action::ReissueCertificates)?;
    let facts = run.facts();
    let rows: Vec<_> = facts
        .certificate_drift()?
        .iter()
        .map(|drift| drift.certificate)
        .collect();

    // kubeadm issues only a certificate that is missing, so it gets a folder that has nothing but the CAs.
    let folder = KubeadmWorkspace::new(facts.require_kubeadm_settings()?)?;
    let new_pki = folder.path("pki");
    fs::create_dir_all(new_pki.join("etcd"))?;
    for name in ["ca.crt", "ca.key", "etcd/ca.crt", "etcd/ca.key"] {
        symlink(Path::new(KUBERNETES_PKI).join(name), new_pki.join(name))?;
    }
    let mut settings = settings_for_installed_kubeadm(&facts)?;
    settings.cluster["certificatesDir"] = json!(new_pki);
    let workspace = KubeadmWorkspace::new(&settings)?;
    for row in &rows {
        workspace.run(&["init", "phase", "certs", row.name])?;
    }

    let install = |run: &Converge| {
        for path in rows.iter().flat_map(|row| row.files()) {
            let content = fs::read(new_pki.join(Path::new(&path).strip_prefix(KUBERNETES_PKI)?))?;
            FileState::read(&path)?.with_content(content).write(Path::new(&path))?;
            fail_point("in ReissueCertificates");
        }
        health::wait(
            || match run.facts().certificate_drift().map_err(health::transient)?.first() {
                Some(drift) => Err(RetryError::Transient(join(&drift.differences, "; "))),
                None => Ok(()),
            },
        )
    };
    run.change_or_undo(Action::ReissueCertificates, backup_of(&rows)?, install, |_| Ok(()))
}

/// An interruption may have left a new key beside an old certificate.
fn undo_interrupted_writes(run: &Converge, action: Action) -> Result<()> {
    run.unfinished.restore(action, |_| true)
}

fn backup_of(rows: &[KubeadmCertificate]) -> Result<Backup> {
    Backup::of(rows.iter().flat_map(|row| row.files()))
}

/// Before an upgrade, the installed kubeadm does not know the bundle's version, which no certificate depends on.
fn settings_for_installed_kubeadm(facts: &Facts) -> Result<KubeadmSettings> {
    let mut settings = facts.require_kubeadm_settings()?.clone();
    if let Some(version) = facts.kubeadm_version()? {
        settings.cluster["kubernetesVersion"] = json!(format!("v{version}"));
    }
    settings.kubelet = Json::Null;
    settings.kube_proxy = Json::Null;
    Ok(settings)
}

/// Replaces the kubelet's expired certificate with a join certificate, which the kubelet then renews by itself.
pub fn renew_kubelet_certificate(run: &Converge) -> Result<()> {
    let facts = run.facts();
    let key = generate_key()?;
    let pair = if facts.expected.is_control_plane() {
        PemPair {
            public: join_certificate::issue(&facts.expected.name, &key)?.into(),
            private: key.serialize_pem().into(),
        }
    } else {
        let mut lease_observer = LeaseObserver::default();
        Retry::until(run.deadline)
            .run(|| request_join_certificate(&facts.expected, &key, &mut lease_observer))
            .map_err(RetryError::into_resumable_error)?
    };

    // The kubelet replaces only a link when it renews the certificate.
    let target = Path::new(KUBELET_CLIENT_CERT).with_file_name("kubelet-client-joinwright.pem");
    let owner = None;
    durable::write(&target, &[pair.public, pair.private].concat(), FileMode::PRIVATE, owner)?;
    FileState::Link { target }.write(Path::new(KUBELET_CLIENT_CERT))?;
    health::restart_unit("kubelet.service").map(drop)
}
