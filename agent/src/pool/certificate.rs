//! The agent's certificate and key on a pool's node. The certificate is also the host's only record of its enrolment.

use std::path::Path;

use anyhow::{Result, ensure};
use joinwright_common::durable;
use joinwright_common::files::read_if_present;
use joinwright_common::pki::parse_private_key;
use joinwright_common::x509::Certificate;
use joinwright_model::bundle::FileMode;
use joinwright_model::paths::{AGENT_CA_CERT, AGENT_CERT, AGENT_KEY};
use joinwright_model::plan::ClusterNode;
use joinwright_model::pool::PoolName;
use rcgen::{KeyPair, PublicKeyData};
use time::OffsetDateTime;

use crate::bundle::Bundle;
use crate::peer::identity::PeerIdentity;

/// A certificate that a control plane has issued to this host, with its key.
pub struct NodeCertificate {
    /// The node that it names.
    pub node: ClusterNode,
    pub certificate: Certificate,
    pub key: KeyPair,
}

impl NodeCertificate {
    /// Reads this host's certificate. Returns `None` unless it is for a node of the bundle's pool and cluster, and the
    /// host has its key. It may have expired.
    pub fn read(bundle: &Bundle) -> Result<Option<Self>> {
        let chain = read_if_present(Path::new(AGENT_CERT))?.unwrap_or_default();
        let key = read_if_present(Path::new(AGENT_KEY))?.unwrap_or_default();
        let root = Certificate::from_pem(&bundle.read_file(AGENT_CA_CERT)?.unwrap_or_default())?;
        Ok(Self::parse(bundle, &root, &chain, &key))
    }

    fn parse(bundle: &Bundle, root: &Certificate, chain_pem: &[u8], key_pem: &[u8]) -> Option<Self> {
        let plan = &bundle.manifest.plan;
        let [certificate, pool_ca] = Certificate::all_from_pem(chain_pem).ok()?.try_into().ok()?;
        let key = parse_private_key(key_pem).ok()?;

        let pool = PoolName::from_node_name(&certificate.common_name)?;
        let is_for_this_pool = pool == plan.own_pool.as_ref()?.name && pool_ca.is_issued_by(root);
        if !is_for_this_pool || certificate.public_key != key.subject_public_key_info() {
            return None;
        }
        Some(Self {
            node: PeerIdentity::from_certificate(&certificate).to_worker(plan)?,
            certificate,
            key,
        })
    }

    /// Returns when half of the certificate's lifetime is over.
    pub fn renewal_time(&self) -> OffsetDateTime {
        let Certificate {
            not_before, not_after, ..
        } = self.certificate;
        not_before + (not_after - not_before) / 2
    }
}

/// Stores a certificate that a control plane has sent for `key`. `chain` is that certificate and the pools' CA.
pub fn save(chain: &str, key: &KeyPair) -> Result<()> {
    ensure!(
        Certificate::from_pem(chain.as_bytes())?.public_key == key.subject_public_key_info(),
        "the control plane has sent a certificate for another key"
    );
    // If the power fails between the two writes, the key and the certificate do not match, and the host enrols again.
    let owner = None;
    let key_pem = key.serialize_pem().into_bytes();
    if read_if_present(Path::new(AGENT_KEY))?.as_ref() != Some(&key_pem) {
        durable::write(Path::new(AGENT_KEY), &key_pem, FileMode::PRIVATE, owner)?;
    }
    durable::write(Path::new(AGENT_CERT), chain.as_bytes(), FileMode::PUBLIC, owner)
}
