//! Join certificates: short-lived client certificates from the cluster's CA. Each lets one node join, under one name.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::pki::{CertificateAuthority, PemPair, Subject, parse_private_key};
use joinwright_model::net::Endpoint;
use joinwright_model::paths::KUBERNETES_PKI;
use rcgen::PublicKeyData;
use serde_json::json;

use crate::host::files;

/// How long a join certificate is valid. The kubelet needs it only to request its own certificate when it starts, but
/// `kubeadm join` pulls the images first, which takes long on a slow link.
const VALIDITY: Duration = Duration::from_secs(60 * 60);

/// Issues a join certificate for `node_name`, and returns it as PEM. This works only on a control plane, which has the
/// CA's key.
pub fn issue(node_name: &str, public_key: &impl PublicKeyData) -> Result<String> {
    let subject = Subject {
        common_name: format!("system:node:{node_name}"),
        organization: Some("system:nodes"),
        alt_names: Default::default(),
        is_server: false,
    };
    let cluster_ca = read_ca(&format!("{KUBERNETES_PKI}/ca.crt"), &format!("{KUBERNETES_PKI}/ca.key"))?;
    cluster_ca.sign_public_key(&subject, public_key, VALIDITY)
}

/// Loads a CA from the files of its certificate and its key.
pub fn read_ca(certificate_path: &str, key_path: &str) -> Result<CertificateAuthority> {
    let pair = PemPair {
        public: files::read_required(certificate_path)?.text.into_bytes(),
        private: files::read_required(key_path)?.text.into_bytes(),
    };
    parse_private_key(&pair.private)
        .and_then(|key| CertificateAuthority::new(pair, key))
        .with_context(|| format!("cannot use the CA {certificate_path}"))
}

/// Returns the text of a kubeconfig that authenticates to `endpoint` with a join certificate and its key.
pub fn kubeconfig(endpoint: &Endpoint, ca_pem: &[u8], join_certificate: &PemPair) -> String {
    let cluster = json!({
        "server": format!("https://{endpoint}"),
        "certificate-authority-data": BASE64_STANDARD.encode(ca_pem),
    });
    let user = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&join_certificate.public),
        "client-key-data": BASE64_STANDARD.encode(&join_certificate.private),
    });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "join",
        "contexts": [{"name": "join", "context": {"cluster": "kubernetes", "user": "join"}}],
        "clusters": [{"name": "kubernetes", "cluster": cluster}],
        "users": [{"name": "join", "user": user}],
    });
    config.to_string()
}
