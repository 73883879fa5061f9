//! Adds certificates, keys and the bootstrap token to each node's bundle of files. A bundle holds only what its node's
//! roles need.

use std::path::Path;

use anyhow::{Context, Result, bail};
use joinwright_common::exit::bad_input;
use joinwright_common::files;
use joinwright_common::pki::{PemPair, parse_private_key};
use joinwright_common::x509::{Certificate, find_pem_block};
use joinwright_model::bundle::{FileKind, FileMode, Owner};
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::paths::{self, AGENT_PKI, ETCD_CLIENT_PKI, ETCD_PKI, KUBERNETES_PKI};
use joinwright_model::plan::Plan;
use rcgen::PublicKeyData;

use super::bundle::BundleFiles;
use crate::config::{Cluster, Etcd, TlsFile};
use crate::state::lock::LockFile;
use crate::state::secrets::{Ca, CertificatePurpose, Secrets};

pub(super) const PLACEHOLDER: &str = "Placeholder: rendered with --no-secrets.\n";
/// The bootstrap token for `--no-secrets`. It has the form of a real token, so that kubeadm can validate the config.
const PLACEHOLDER_TOKEN: &str = "nosecr.etsplaceholder00";

/// A folder on the host that holds a CA's certificate, and the node's certificates and keys from that CA.
struct PkiFolder {
    path: &'static str,
    ca: Ca,
    /// Each certificate's file name, without `.crt` or `.key`, and its purpose.
    certificates: &'static [(&'static str, CertificatePurpose)],
    key_owner: Owner,
}

const AGENT_FOLDER: PkiFolder = PkiFolder {
    path: AGENT_PKI,
    ca: Ca::Agent,
    certificates: &[("node", CertificatePurpose::Agent)],
    key_owner: Owner::Root,
};

const OPEN_POOL_FOLDER: PkiFolder = PkiFolder {
    certificates: &[("enrolment", CertificatePurpose::Enrolment)],
    ..AGENT_FOLDER
};

const CLOSED_POOL_FOLDER: PkiFolder = PkiFolder {
    certificates: &[],
    ..AGENT_FOLDER
};

const ETCD_MEMBER_FOLDER: PkiFolder = PkiFolder {
    path: ETCD_PKI,
    ca: Ca::Etcd,
    certificates: &[
        ("server", CertificatePurpose::EtcdServer),
        ("peer", CertificatePurpose::EtcdPeer),
    ],
    key_owner: Owner::Etcd,
};

const ETCD_CLIENT_FOLDER: PkiFolder = PkiFolder {
    path: ETCD_CLIENT_PKI,
    ca: Ca::Etcd,
    certificates: &[("client", CertificatePurpose::EtcdClient)],
    key_owner: Owner::Root,
};

/// The secrets that go into the bundles, or placeholders for them.
pub struct Credentials<'a> {
    /// `None` with `--no-secrets`.
    secrets: Option<&'a Secrets>,
    placeholder: PemPair,
    has_bootstrap_token: bool,
    external_etcd: ExternalEtcdFiles,
}

impl<'a> Credentials<'a> {
    /// Without `secrets`, every secret is a placeholder. `project_folder` is the folder of the cluster file.
    pub fn new(secrets: Option<&'a Secrets>, cluster: &Cluster, project_folder: &Path) -> Result<Self> {
        Ok(Self {
            secrets,
            placeholder: PemPair {
                public: PLACEHOLDER.into(),
                private: PLACEHOLDER.into(),
            },
            has_bootstrap_token: cluster.has_bootstrap_token,
            external_etcd: ExternalEtcdFiles::read(&cluster.etcd, project_folder, secrets.is_none())?,
        })
    }

    /// Whether the bundles get placeholders instead of secrets.
    pub fn are_placeholders(&self) -> bool {
        self.secrets.is_none()
    }

    /// The token for `kubeadm join`. It is `None` unless the cluster file asks for a token, because whoever holds the
    /// token can join as any node. For that reason a pool never gets it.
    pub fn bootstrap_token(&self, plan: &Plan) -> Option<&str> {
        if !self.has_bootstrap_token || plan.own_pool.is_some() {
            return None;
        }
        match self.secrets {
            Some(secrets) => Some(&secrets.bootstrap_token),
            None => Some(PLACEHOLDER_TOKEN),
        }
    }

    /// Adds the credentials that the node's roles need.
    pub(super) fn render(&self, plan: &Plan, cluster: &Cluster, files: &mut BundleFiles) -> Result<()> {
        let roles = &plan.node.roles;
        let agent_folder = match cluster.pool_with_bundle(&plan.node.name) {
            Some(pool) if pool.is_closed => &CLOSED_POOL_FOLDER,
            Some(_) => &OPEN_POOL_FOLDER,
            None => &AGENT_FOLDER,
        };
        self.add_pki_folder(agent_folder, plan, files)?;
        if !plan.pools.is_empty() {
            let PemPair { public, private } = self.ca_files(Ca::Pool)?.clone();
            files.add_public(paths::POOL_CA_CERT, FileKind::Authority, public)?;
            files.add_private(paths::POOL_CA_KEY, FileKind::Authority, private)?;
        }

        if roles.runs_kubelet() {
            let cluster_ca = self.ca_files(Ca::Cluster)?;
            files.add_public(paths::CLUSTER_CA, FileKind::Authority, cluster_ca.public.clone())?;
            if let Some(token) = self.bootstrap_token(plan) {
                files.add_private(paths::BOOTSTRAP_TOKEN, FileKind::Token, format!("{token}\n"))?;
            }
        }
        if roles.has(Role::ControlPlane) {
            self.add_control_plane_keys(plan, files)?;
        }
        if roles.has(Role::Etcd) {
            self.add_pki_folder(&ETCD_MEMBER_FOLDER, plan, files)?;
        }

        let is_etcd_client = !plan.etcd.endpoints.is_empty();
        if is_etcd_client {
            match plan.etcd.mode {
                EtcdMode::External => self.external_etcd.add_to(plan, files)?,
                _ => self.add_pki_folder(&ETCD_CLIENT_FOLDER, plan, files)?,
            }
        }
        Ok(())
    }

    fn add_pki_folder(&self, folder: &PkiFolder, plan: &Plan, files: &mut BundleFiles) -> Result<()> {
        let ca = self.ca_files(folder.ca)?;
        files.add_public(
            &format!("{}/ca.crt", folder.path),
            FileKind::Authority,
            ca.public.clone(),
        )?;

        for (name, purpose) in folder.certificates {
            let PemPair { public, private } = self.node_certificate_files(plan, *purpose)?.clone();
            let cert_path = format!("{}/{name}.crt", folder.path);
            let key_path = format!("{}/{name}.key", folder.path);
            files.add_public(&cert_path, FileKind::Certificate, public)?;
            files.add(&key_path, FileKind::Key, FileMode::PRIVATE, folder.key_owner, private)?;
        }
        Ok(())
    }

    /// Adds the CAs and the service-account key, which kubeadm would otherwise copy from a running control plane.
    /// The service-account key counts as `FileKind::Authority` too.
    fn add_control_plane_keys(&self, plan: &Plan, files: &mut BundleFiles) -> Result<()> {
        let mut add_pair = |name: &str, public_extension: &str, pair: &PemPair| {
            let public_path = format!("{KUBERNETES_PKI}/{name}.{public_extension}");
            let key_path = format!("{KUBERNETES_PKI}/{name}.key");
            files.add_public(&public_path, FileKind::Authority, pair.public.clone())?;
            files.add_private(&key_path, FileKind::Authority, pair.private.clone())
        };
        add_pair("sa", "pub", self.service_account_files())?;

        let mut cas = vec![Ca::Cluster, Ca::FrontProxy];
        if plan.etcd.mode == EtcdMode::Stacked {
            cas.push(Ca::Etcd);
        }
        for ca in cas {
            add_pair(ca.file_stem(), "crt", self.ca_files(ca)?)?;
        }
        Ok(())
    }

    fn ca_files(&self, ca: Ca) -> Result<&PemPair> {
        match self.secrets {
            Some(secrets) => Ok(&secrets.authority(ca)?.files),
            None => Ok(&self.placeholder),
        }
    }

    fn service_account_files(&self) -> &PemPair {
        match self.secrets {
            Some(secrets) => &secrets.service_account,
            None => &self.placeholder,
        }
    }

    fn node_certificate_files(&self, plan: &Plan, purpose: CertificatePurpose) -> Result<&PemPair> {
        let Some(secrets) = self.secrets else {
            return Ok(&self.placeholder);
        };
        let node = &plan.node.name;
        let certificate = secrets
            .node_certificate(node, purpose)
            .with_context(|| format!("{node} has no {} certificate", purpose.name()))?;
        Ok(&certificate.files)
    }
}

/// The hash of the cluster CA's public key, as kubeadm pins it. It is all zeros if `cluster.lock` does not record it
/// yet, because the cluster has never been rendered with secrets.
pub(super) fn ca_hash(lock: &LockFile) -> String {
    match lock.authorities.get(Ca::Cluster.file_stem()) {
        Some(fingerprint) => fingerprint.clone(),
        None => format!("sha256:{:064}", 0),
    }
}

/// The contents of an external etcd's TLS files. A field is `None` if the cluster file names no such file, or names one
/// that is already on the hosts.
#[derive(Default)]
struct ExternalEtcdFiles {
    ca: Option<Vec<u8>>,
    cert: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
}

impl ExternalEtcdFiles {
    /// Reads and checks the files, unless `use_placeholders` is set.
    fn read(etcd: &Etcd, project_folder: &Path, use_placeholders: bool) -> Result<Self> {
        let Etcd::External { ca, cert, key, .. } = etcd else {
            return Ok(Self::default());
        };
        let read = |setting: &str, file: &Option<TlsFile>| match file {
            Some(TlsFile::Bundled(_)) if use_placeholders => Ok(Some(PLACEHOLDER.into())),
            Some(TlsFile::Bundled(path)) => read_tls_file(setting, &project_folder.join(path)).map(Some),
            _ => Ok(None),
        };
        let files = Self {
            ca: read("caFile", ca)?,
            cert: read("certFile", cert)?,
            key: read("keyFile", key)?,
        };

        if !use_placeholders
            && let Some(cert) = &files.cert
            && let Some(key) = &files.key
            && Certificate::from_pem(cert)?.public_key != parse_private_key(key)?.subject_public_key_info()
        {
            return Err(bad_input("etcd.keyFile is not the key of etcd.certFile"));
        }
        Ok(files)
    }

    /// Adds each file at the path where the node's etcd clients expect it.
    fn add_to(&self, plan: &Plan, files: &mut BundleFiles) -> Result<()> {
        let paths = &plan.etcd.client;
        if let (Some(path), Some(ca)) = (&paths.ca, &self.ca) {
            files.add_public(path.as_str(), FileKind::Authority, ca.clone())?;
        }
        if let (Some(path), Some(cert)) = (&paths.cert, &self.cert) {
            files.add_public(path.as_str(), FileKind::Certificate, cert.clone())?;
        }
        if let (Some(path), Some(key)) = (&paths.key, &self.key) {
            files.add_private(path.as_str(), FileKind::Key, key.clone())?;
        }
        Ok(())
    }
}

/// Reads and checks the file that `etcd.caFile`, `etcd.certFile` or `etcd.keyFile` names.
fn read_tls_file(setting: &str, path: &Path) -> Result<Vec<u8>> {
    let content = if setting == "keyFile" {
        read_key_file(path)
    } else {
        read_certificate_file(path)
    };
    content.map_err(|error| bad_input(format!("cannot use etcd.{setting}, {}: {error:#}", path.display())))
}

fn read_key_file(path: &Path) -> Result<Vec<u8>> {
    let content = files::read(path)?;
    parse_private_key(&content)?;
    Ok(content)
}

fn read_certificate_file(path: &Path) -> Result<Vec<u8>> {
    let content = files::read(path)?;
    Certificate::from_pem(&content)?;
    // Reject a private key in this file, because certificates are installed world-readable.
    if find_pem_block(&content, "PRIVATE KEY").is_ok() {
        bail!("it holds a private key too. Leave only certificates in it");
    }
    Ok(content)
}
