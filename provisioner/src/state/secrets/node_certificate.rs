//! The certificates of single nodes. Each is issued once, and kept while it fits.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use joinwright_common::x509::{AltName, Certificate, date, pem_block};
use joinwright_model::names::{EtcdMode, ROLE_URI, Role};
use joinwright_model::plan::Peer;
use joinwright_model::ports::Group;
use rcgen::{KeyPair, PublicKeyData};

use super::{Ca, Pair, Secrets, Subject, read_key};
use crate::config::Cluster;
use crate::progress;
use crate::state::lock::Lock;

pub const ISSUED: &str = "issued";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Agent,
    EtcdClient,
    EtcdServer,
    EtcdPeer,
}

pub struct Leaf {
    pub files: Pair,
    pub certificate: Certificate,
}

impl Purpose {
    const ALL: [Self; 4] = [Self::Agent, Self::EtcdClient, Self::EtcdServer, Self::EtcdPeer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::EtcdClient => "etcd-client",
            Self::EtcdServer => "etcd-server",
            Self::EtcdPeer => "etcd-peer",
        }
    }

    /// The certificate and its key share a file, so that they can only change together.
    fn file(self, node: &str) -> String {
        format!("{ISSUED}/{node}/{}.pem", self.name())
    }

    fn authority(self) -> Ca {
        if self == Self::Agent { Ca::Agent } else { Ca::Etcd }
    }

    fn needed_by(self, peer: &Peer, cluster: &Cluster) -> bool {
        match self {
            Self::Agent => true,
            Self::EtcdClient => {
                cluster.etcd.mode() != EtcdMode::External && Group::EtcdClients.includes(&peer.roles, &cluster.layout())
            }
            Self::EtcdServer | Self::EtcdPeer => peer.roles.has(Role::Etcd),
        }
    }

    fn subject(self, peer: &Peer) -> Subject {
        let mut alt_names: BTreeSet<_> = peer.addresses.iter().map(AltName::Address).collect();
        alt_names.insert(AltName::Dns(peer.name.to_string()));
        match self {
            Self::Agent => alt_names.extend(peer.roles.iter().map(|role| AltName::Uri(format!("{ROLE_URI}{role}")))),
            Self::EtcdClient => alt_names.clear(),
            Self::EtcdServer | Self::EtcdPeer => alt_names.extend([
                AltName::Dns("localhost".to_owned()),
                AltName::Address(Ipv4Addr::LOCALHOST.into()),
                AltName::Address(Ipv6Addr::LOCALHOST.into()),
            ]),
        }
        Subject {
            common_name: peer.name.to_string(),
            organization: None,
            alt_names,
            serves: self != Self::EtcdClient,
        }
    }
}

impl Leaf {
    fn new(files: Pair) -> Result<Self> {
        Ok(Self {
            certificate: Certificate::from_pem(&files.public)?,
            files,
        })
    }

    fn read(stored: &[u8]) -> Result<Self> {
        let plain = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let block = |label| pem_block(stored, label).map(|block| pem::encode_config(&block, plain).into_bytes());
        let leaf = Self::new(Pair {
            public: block("CERTIFICATE")?,
            private: block("PRIVATE KEY")?,
        })?;
        let matches = read_key(&leaf.files.private)?.subject_public_key_info() == leaf.certificate.public_key;
        anyhow::ensure!(matches, "its key does not belong to its certificate");
        Ok(leaf)
    }
}

fn needed(cluster: &Cluster) -> impl Iterator<Item = (&Peer, Purpose)> {
    let all = progress::of("certificates", cluster.nodes.iter())
        .flat_map(|node| Purpose::ALL.map(|purpose| (&node.peer, purpose)));
    all.filter(|(peer, purpose)| purpose.needed_by(peer, cluster))
}

impl Secrets {
    /// Loads the stored certificates that still fit the cluster.
    pub fn load_leaves(&mut self, cluster: &Cluster, lock: &Lock) -> Result<()> {
        for (peer, purpose) in needed(cluster) {
            let file = purpose.file(peer.name.as_str());
            let Some(stored) = self.store.read(&file)? else {
                continue;
            };
            let leaf = Leaf::read(&stored).map_err(|error| {
                self.store.bad(
                    &file,
                    format!("{error:#}. Restore it, or remove it to have a new one issued"),
                )
            })?;
            let (certificate, subject) = (&leaf.certificate, purpose.subject(peer));
            if certificate.common_name == subject.common_name
                && certificate.alt_names == subject.alt_names
                && certificate.is_issued_by(&self.authority(purpose.authority())?.certificate)
                && !lock.revoked_agent_keys.contains(&certificate.fingerprint())
            {
                self.leaves.insert((peer.name.clone(), purpose), leaf);
            }
        }
        Ok(())
    }

    fn issue(&mut self, peer: &Peer, purpose: Purpose, key: &KeyPair, cluster: &Cluster) -> Result<()> {
        let files = self
            .authority(purpose.authority())?
            .issue(&purpose.subject(peer), key, cluster.validity)?;
        self.store.write(
            &purpose.file(peer.name.as_str()),
            [files.public.as_slice(), &files.private].concat(),
        );
        self.leaves.insert((peer.name.clone(), purpose), Leaf::new(files)?);
        Ok(())
    }

    /// Issues what is missing, drops what is no longer needed, and records the agents' keys in the lock.
    pub fn complete_leaves(&mut self, cluster: &Cluster, lock: &mut Lock, notes: &mut Vec<String>) -> Result<()> {
        let (mut files, now) = (BTreeSet::new(), date(time::OffsetDateTime::now_utc()));
        for (peer, purpose) in needed(cluster) {
            files.insert(purpose.file(peer.name.as_str()));
            let slot = (peer.name.clone(), purpose);
            let missing = !self.leaves.contains_key(&slot);
            if missing {
                self.issue(peer, purpose, &KeyPair::generate()?, cluster)?;
            }
            if let (Purpose::Agent, Some(leaf), Some(node)) =
                (purpose, self.leaves.get(&slot), lock.nodes.get_mut(&peer.name))
            {
                if missing && !node.agent_keys.is_empty() {
                    let name = &peer.name;
                    notes.push(format!("{name} was rendered before, but its certificates are not among these secrets; it gets new ones."));
                }
                let issued = date(leaf.certificate.not_before);
                // One from the future was issued under a wrong clock, and a renewal is its cure.
                anyhow::ensure!(
                    missing || issued >= node.issued || node.issued > now,
                    "{} is older than the certificate that was last rendered, from {}, so these secrets are an old copy. \
                     Get the current ones, or run `joinwright secrets renew`.",
                    self.store.path(&purpose.file(peer.name.as_str())).display(),
                    node.issued
                );
                // A copy that lacks the node must not make the whole one look old.
                if !missing || node.agent_keys.is_empty() {
                    node.issued = issued;
                }
                node.agent_keys.insert(leaf.certificate.fingerprint());
            }
        }
        for node in self.store.list(ISSUED)? {
            for file in Purpose::ALL
                .map(|purpose| purpose.file(&node))
                .iter()
                .filter(|file| !files.contains(*file))
            {
                self.store.remove(file);
            }
        }
        Ok(())
    }

    /// Issues the loaded certificates again, with their keys, so that no revocation list grows.
    pub fn renew_leaves(&mut self, cluster: &Cluster, chosen: impl Fn(&Peer) -> bool) -> Result<()> {
        for (peer, purpose) in needed(cluster).filter(|(peer, _)| chosen(peer)) {
            if let Some(leaf) = self.leaves.get(&(peer.name.clone(), purpose)) {
                self.issue(peer, purpose, &read_key(&leaf.files.private)?, cluster)?;
            }
        }
        Ok(())
    }
}
