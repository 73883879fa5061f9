//! Holds a cluster's secrets, and issues the nodes' certificates from them.
//!
//! The CAs, the service-account key and the bootstrap token are created once. A node's certificate is kept for as long
//! as it still matches the node's name, addresses and roles. The lock file, `cluster.lock`, holds no secret, but
//! records the keys' fingerprints.

/// Names the cluster's CAs.
mod ca;
/// Loads or creates the secrets that the whole cluster shares.
mod loader;
/// Defines the certificates of individual nodes.
mod node_certificate;
/// Reads and writes the secrets folder.
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail};
use joinwright_common::pki::{CertificateAuthority, PemPair, generate_key, parse_private_key};
use joinwright_common::x509::format_timestamp;
use joinwright_model::names::{EtcdMode, NodeName};
use rcgen::KeyPair;
use time::OffsetDateTime;

use super::lock::LockFile;
use crate::config::{Cluster, Node};
use crate::progress;
pub use ca::Ca;
use loader::SecretLoader;
pub use node_certificate::{CertificatePurpose, NODE_CERTIFICATES_FOLDER, NodeCertificate};
use node_certificate::{has_same_identity, states_other_settings};
use store::SecretStore;

/// A cluster's secrets. Changes stay in memory until `store` is written.
pub struct Secrets {
    pub store: SecretStore,
    pub authorities: BTreeMap<Ca, CertificateAuthority>,
    pub service_account: PemPair,
    pub bootstrap_token: String,
    /// Fingerprints of the CAs and the service-account key, as the lock file records them.
    pub fingerprints: BTreeMap<String, String>,
    /// Empty until [`Self::load_node_certificates`] is called.
    pub node_certificates: BTreeMap<(NodeName, CertificatePurpose), NodeCertificate>,
}

impl Secrets {
    /// Loads the secrets that the whole cluster shares. If there is no lock file yet, creates those that are missing.
    pub fn open(folder: &Path, cluster: &Cluster, lock: Option<&LockFile>) -> Result<Self> {
        let mut store = SecretStore::open(folder, &cluster.name)?;
        let mut loader = SecretLoader {
            store: &mut store,
            cluster,
            lock,
            fingerprints: BTreeMap::new(),
        };

        let mut authorities = BTreeMap::new();
        for ca in Ca::ROOTS {
            if ca == Ca::Etcd && cluster.etcd.mode() == EtcdMode::External {
                continue;
            }
            authorities.insert(ca, loader.load_ca(ca)?);
        }
        if let Some(pool_ca) = loader.load_pool_ca(&authorities[&Ca::Agent])? {
            authorities.insert(Ca::Pool, pool_ca);
        }
        let service_account = loader.load_service_account_key()?;
        let bootstrap_token = loader.load_bootstrap_token()?;
        let fingerprints = loader.fingerprints;

        Ok(Self {
            store,
            authorities,
            service_account,
            bootstrap_token,
            fingerprints,
            node_certificates: BTreeMap::new(),
        })
    }

    /// Returns one of the CAs. A cluster with an external etcd has no etcd CA.
    pub fn authority(&self, ca: Ca) -> Result<&CertificateAuthority> {
        self.authorities
            .get(&ca)
            .with_context(|| format!("this cluster has no {}", ca.file_stem()))
    }

    /// Returns a node's certificate, if it has been loaded or issued.
    pub fn node_certificate(&self, node: &NodeName, purpose: CertificatePurpose) -> Option<&NodeCertificate> {
        self.node_certificates.get(&(node.clone(), purpose))
    }

    /// Loads the stored certificates that still match their nodes and their CA, and are not revoked.
    pub fn load_node_certificates(&mut self, cluster: &Cluster, lock: &LockFile) -> Result<()> {
        let mut stored_files = Vec::new();
        for (node, purpose) in needed_certificates(cluster) {
            if let Some(content) = self.store.read(&purpose.file(node.identity.name.as_str()))? {
                stored_files.push((node, purpose, content));
            }
        }

        let loaded = progress::map_in_parallel("certificates", stored_files, |(node, purpose, content)| {
            let name = &node.identity.name;
            let stored = NodeCertificate::parse(content).map_err(|error| {
                let problem = format!("{error:#}. Restore it, or remove it to have a new one issued");
                self.store.file_error(&purpose.file(name.as_str()), problem)
            })?;

            let certificate = &stored.certificate;
            let is_usable = has_same_identity(certificate, &purpose.subject(node, cluster))
                && certificate.is_issued_by(&self.authority(purpose.issuer())?.certificate)
                && !lock.revoked_agent_keys.contains(&certificate.fingerprint());
            Ok(is_usable.then(|| ((name.clone(), *purpose), stored)))
        })?;
        self.node_certificates.extend(loaded.into_iter().flatten());
        Ok(())
    }

    /// Issues the missing certificates, removes those that no node needs, and records the agents' keys in `lock`.
    ///
    /// A worker whose labels or taints have changed gets a new certificate for the same key.
    pub fn update_node_certificates(
        &mut self,
        cluster: &Cluster,
        lock: &mut LockFile,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let mut needed_files = BTreeSet::new();
        for (node, purpose) in needed_certificates(cluster) {
            let name = &node.identity.name;
            needed_files.insert(purpose.file(name.as_str()));
            let is_missing = self.node_certificate(name, purpose).is_none();
            if is_missing {
                self.issue(node, purpose, &generate_key()?, cluster)?;
            }
            if purpose.issuer() == Ca::Agent {
                self.record_agent_certificate(name, purpose, is_missing, lock, notes)?;
            }
            if let Some(current) = self.node_certificate(name, purpose)
                && states_other_settings(&current.certificate, &purpose.subject(node, cluster))
            {
                self.issue(node, purpose, &parse_private_key(&current.files.private)?, cluster)?;
                let is_newly_issued = false;
                self.record_agent_certificate(name, purpose, is_newly_issued, lock, notes)?;
            }
        }

        for node_name in self.store.list(NODE_CERTIFICATES_FOLDER)? {
            for purpose in CertificatePurpose::ALL {
                let file = purpose.file(&node_name);
                if !needed_files.contains(&file) {
                    self.store.remove(&file);
                }
            }
        }
        Ok(())
    }

    /// Records the key and the date of a node's agent certificate, or of a pool's credential, in `lock`.
    ///
    /// Fails if the certificate is older than the recorded one, because rendering with it would undo a renewal.
    /// `is_newly_issued` says that the secrets lacked the certificate, so this render issued it.
    fn record_agent_certificate(
        &self,
        node: &NodeName,
        purpose: CertificatePurpose,
        is_newly_issued: bool,
        lock: &mut LockFile,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let Some(agent) = self.node_certificate(node, purpose) else {
            return Ok(());
        };
        let Some(record) = lock.nodes.get_mut(node) else {
            return Ok(());
        };
        // The dates are in RFC 3339, so they can be compared as text.
        let issued = format_timestamp(agent.certificate.not_before);
        let is_older_than_recorded = issued < record.issued;
        // A recorded date in the future comes from a wrong clock, and must not block the renewal that fixes it.
        let is_recorded_date_plausible = record.issued <= format_timestamp(OffsetDateTime::now_utc());
        if !is_newly_issued && is_older_than_recorded && is_recorded_date_plausible {
            bail!(
                "{} is older than the certificate that was last rendered, from {}, so these secrets are an old copy. \
                 Get the current ones, or run `joinwright secrets renew`.",
                self.store.path(&purpose.file(node.as_str())).display(),
                record.issued
            );
        }

        let was_rendered_before = !record.agent_keys.is_empty();
        if is_newly_issued && was_rendered_before {
            // Keep the recorded date. Someone else's copy of the secrets may hold this node's earlier certificate, and
            // a later date would make that copy look out of date.
            notes.push(format!(
                "{node} was rendered before, but its certificates are not among these secrets, so it gets new ones."
            ));
        } else {
            record.issued = issued;
        }
        record.agent_keys.insert(agent.certificate.fingerprint());
        Ok(())
    }

    /// Reissues the loaded certificates of the selected nodes. Each keeps its key, so no key has to be revoked.
    pub fn renew_node_certificates(
        &mut self,
        cluster: &Cluster,
        is_selected: impl Fn(&NodeName) -> bool,
    ) -> Result<()> {
        for (node, purpose) in needed_certificates(cluster) {
            if is_selected(&node.identity.name)
                && let Some(current) = self.node_certificate(&node.identity.name, purpose)
            {
                let key = parse_private_key(&current.files.private)?;
                self.issue(node, purpose, &key, cluster)?;
            }
        }
        Ok(())
    }

    /// Issues and stores one certificate for `key`.
    fn issue(&mut self, node: &Node, purpose: CertificatePurpose, key: &KeyPair, cluster: &Cluster) -> Result<()> {
        let issuer = self.authority(purpose.issuer())?;
        let files = issuer.issue(&purpose.subject(node, cluster), key, cluster.certificate_validity)?;
        let content = [files.public.as_slice(), &files.private].concat();
        let name = &node.identity.name;
        self.store.write(&purpose.file(name.as_str()), content);
        self.node_certificates
            .insert((name.clone(), purpose), NodeCertificate::new(files)?);
        Ok(())
    }
}

/// Yields every certificate that the cluster's nodes and pools need, and shows the progress.
fn needed_certificates(cluster: &Cluster) -> impl Iterator<Item = (&Node, CertificatePurpose)> {
    let nodes: Vec<_> = cluster.nodes_and_pool_templates().collect();
    progress::track("certificates", nodes.into_iter())
        .flat_map(|node| CertificatePurpose::ALL.map(|purpose| (node, purpose)))
        .filter(|(node, purpose)| purpose.is_needed_by(&node.identity, cluster))
}
