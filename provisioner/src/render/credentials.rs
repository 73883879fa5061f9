//! Which node gets which secret. A bundle holds only what its roles need.

use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::exit::bad_input;
use joinwright_common::files;
use joinwright_common::x509::{Certificate, pem_block};
use joinwright_model::bundle::{Kind, Mode, Owner};
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::paths::{self, AGENT_PKI, ETCD_CLIENT_PKI, ETCD_PKI, KUBERNETES_PKI};
use joinwright_model::plan::Plan;
use rcgen::PublicKeyData;

use super::Files;
use crate::config::{Cluster, Etcd, TlsFile};
use crate::state::lock::Lock;
use crate::state::secrets::{Ca, Pair, Purpose, Secrets, read_key};

const PLACEHOLDER: &str = "Placeholder: rendered with --no-secrets.\n";
/// It has a token's form, so that kubeadm can validate the config.
const PLACEHOLDER_TOKEN: &str = "nosecr.etsplaceholder00";

pub struct Credentials<'a> {
    /// `None` puts placeholders in.
    secrets: Option<&'a Secrets>,
    placeholder: Pair,
    has_token: bool,
    /// An external etcd's CA, client certificate and key, where they are ours to deliver.
    external: [Option<Vec<u8>>; 3],
}

impl<'a> Credentials<'a> {
    /// `folder` is where the cluster file lies.
    pub fn new(secrets: Option<&'a Secrets>, cluster: &Cluster, folder: &Path) -> Result<Self> {
        let read = |key: &str, file: &Option<TlsFile>| match file {
            Some(TlsFile::Shipped(_)) if secrets.is_none() => Ok(Some(PLACEHOLDER.into())),
            Some(TlsFile::Shipped(path)) => read_external(key, &folder.join(path)).map(Some),
            _ => Ok(None),
        };
        let external = match &cluster.etcd {
            Etcd::External { ca, cert, key, .. } => {
                [read("caFile", ca)?, read("certFile", cert)?, read("keyFile", key)?]
            }
            _ => Default::default(),
        };
        if let (Some(_), [_, Some(cert), Some(key)]) = (secrets, &external)
            && Certificate::from_pem(cert)?.public_key != read_key(key)?.subject_public_key_info()
        {
            return Err(bad_input("etcd.keyFile is not the key of etcd.certFile"));
        }
        let placeholder = Pair {
            public: PLACEHOLDER.into(),
            private: PLACEHOLDER.into(),
        };
        Ok(Self {
            secrets,
            placeholder,
            has_token: cluster.has_bootstrap_token,
            external,
        })
    }

    pub fn are_placeholders(&self) -> bool {
        self.secrets.is_none()
    }

    /// `None` unless the cluster file asks for one: it lets its holder join under any name.
    pub fn token(&self) -> Option<&str> {
        self.has_token
            .then(|| self.secrets.map_or(PLACEHOLDER_TOKEN, |secrets| &secrets.token))
    }

    pub fn ca_hash(&self, lock: &Lock) -> String {
        lock.authorities
            .get(Ca::Cluster.file())
            .cloned()
            .unwrap_or_else(|| format!("sha256:{:064}", 0))
    }

    fn authority(&self, ca: Ca) -> Result<&Pair> {
        self.secrets
            .map_or(Ok(&self.placeholder), |secrets| Ok(&secrets.authority(ca)?.files))
    }

    fn leaf(&self, plan: &Plan, purpose: Purpose) -> Result<&Pair> {
        let Some(secrets) = self.secrets else {
            return Ok(&self.placeholder);
        };
        let leaf = secrets.leaves.get(&(plan.node.name.clone(), purpose));
        Ok(&leaf
            .with_context(|| format!("{} has no {} certificate", plan.node.name, purpose.name()))?
            .files)
    }

    pub(super) fn render(&self, plan: &Plan, files: &mut Files) -> Result<()> {
        let roles = &plan.node.roles;
        self.identity(
            plan,
            AGENT_PKI,
            Ca::Agent,
            &[("node", Purpose::Agent)],
            Owner::Root,
            files,
        )?;
        if roles.runs_kubelet() {
            files.add(
                paths::CLUSTER_CA,
                Kind::Authority,
                Mode::PUBLIC,
                Owner::Root,
                &*self.authority(Ca::Cluster)?.public,
            )?;
            if let Some(token) = self.token() {
                files.add(
                    paths::BOOTSTRAP_TOKEN,
                    Kind::Token,
                    Mode::PRIVATE,
                    Owner::Root,
                    format!("{token}\n"),
                )?;
            }
        }
        if roles.has(Role::ControlPlane) {
            self.control_plane(plan, files)?;
        }
        if roles.has(Role::Etcd) {
            let leaves = [("server", Purpose::EtcdServer), ("peer", Purpose::EtcdPeer)];
            self.identity(plan, ETCD_PKI, Ca::Etcd, &leaves, Owner::Etcd, files)?;
        }
        match plan.etcd.mode {
            _ if plan.etcd.endpoints.is_empty() => Ok(()),
            EtcdMode::External => self.external_etcd(plan, files),
            _ => self.identity(
                plan,
                ETCD_CLIENT_PKI,
                Ca::Etcd,
                &[("client", Purpose::EtcdClient)],
                Owner::Root,
                files,
            ),
        }
    }

    /// A folder with a CA's certificate, and the node's certificates from it.
    fn identity(
        &self,
        plan: &Plan,
        folder: &str,
        ca: Ca,
        leaves: &[(&str, Purpose)],
        owner: Owner,
        files: &mut Files,
    ) -> Result<()> {
        files.add(
            &format!("{folder}/ca.crt"),
            Kind::Authority,
            Mode::PUBLIC,
            Owner::Root,
            &*self.authority(ca)?.public,
        )?;
        for (name, purpose) in leaves {
            let leaf = self.leaf(plan, *purpose)?;
            files.add(
                &format!("{folder}/{name}.crt"),
                Kind::Certificate,
                Mode::PUBLIC,
                Owner::Root,
                &*leaf.public,
            )?;
            files.add(
                &format!("{folder}/{name}.key"),
                Kind::Key,
                Mode::PRIVATE,
                owner,
                &*leaf.private,
            )?;
        }
        Ok(())
    }

    /// What kubeadm would otherwise have to copy from a running control plane.
    fn control_plane(&self, plan: &Plan, files: &mut Files) -> Result<()> {
        let mut pairs = vec![(
            "sa",
            "pub",
            self.secrets
                .map_or(&self.placeholder, |secrets| &secrets.service_account),
        )];
        for ca in [Ca::Cluster, Ca::FrontProxy]
            .into_iter()
            .chain((plan.etcd.mode == EtcdMode::Stacked).then_some(Ca::Etcd))
        {
            pairs.push((ca.file(), "crt", self.authority(ca)?));
        }
        for (name, ending, pair) in pairs {
            files.add(
                &format!("{KUBERNETES_PKI}/{name}.{ending}"),
                Kind::Authority,
                Mode::PUBLIC,
                Owner::Root,
                &*pair.public,
            )?;
            files.add(
                &format!("{KUBERNETES_PKI}/{name}.key"),
                Kind::Authority,
                Mode::PRIVATE,
                Owner::Root,
                &*pair.private,
            )?;
        }
        Ok(())
    }

    fn external_etcd(&self, plan: &Plan, files: &mut Files) -> Result<()> {
        let tls = &plan.etcd.client;
        let places = [
            (&tls.ca, Kind::Authority, Mode::PUBLIC),
            (&tls.cert, Kind::Certificate, Mode::PUBLIC),
            (&tls.key, Kind::Key, Mode::PRIVATE),
        ];
        for ((path, kind, mode), content) in places.into_iter().zip(&self.external) {
            if let (Some(path), Some(content)) = (path, content) {
                files.add(path.as_str(), kind, mode, Owner::Root, content.as_slice())?;
            }
        }
        Ok(())
    }
}

fn read_external(key: &str, path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let content = files::read(path)?;
        if key == "keyFile" {
            read_key(&content)?;
        } else {
            Certificate::from_pem(&content)?;
            // A certificate is installed for all to read.
            anyhow::ensure!(
                pem_block(&content, "PRIVATE KEY").is_err(),
                "it holds a private key too. Leave only certificates in it"
            );
        }
        Ok(content)
    };
    read().map_err(|error: anyhow::Error| bad_input(format!("cannot use etcd.{key}, {}: {error:#}", path.display())))
}
