//! A pass: a short-lived certificate of the cluster's CA, with which one node can join, under one name.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::pki::{Authority, Pair, Subject, read_key};
use joinwright_model::net::Endpoint;
use joinwright_model::paths::KUBERNETES_PKI;
use rcgen::PublicKeyData;
use serde_json::json;

use crate::host::files;

/// The kubelet trades it for a certificate of its own as soon as it starts.
const VALIDITY: Duration = Duration::from_secs(15 * 60);

/// On a control plane, which has the CA's key.
pub fn issue(name: &str, key: &impl PublicKeyData) -> Result<String> {
    let read =
        |ending: &str| files::required(&format!("{KUBERNETES_PKI}/ca.{ending}")).map(|file| file.text.into_bytes());
    let files = Pair {
        public: read("crt")?,
        private: read("key")?,
    };
    let authority = read_key(&files.private).and_then(|key| Authority::new(files, key));
    let subject = Subject {
        common_name: format!("system:node:{name}"),
        organization: Some("system:nodes"),
        alt_names: Default::default(),
        serves: false,
    };
    authority
        .with_context(|| format!("cannot use {KUBERNETES_PKI}/ca"))?
        .certify(&subject, key, VALIDITY)
}

pub fn kubeconfig(endpoint: &Endpoint, authority: &[u8], pass: &Pair) -> String {
    let data = |pem: &[u8]| BASE64_STANDARD.encode(pem);
    let cluster = json!({"server": format!("https://{endpoint}"), "certificate-authority-data": data(authority)});
    let user = json!({"client-certificate-data": data(&pass.public), "client-key-data": data(&pass.private)});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "pass",
        "contexts": [{"name": "pass", "context": {"cluster": "kubernetes", "user": "pass"}}],
        "clusters": [{"name": "kubernetes", "cluster": cluster}],
        "users": [{"name": "pass", "user": user}],
    });
    config.to_string()
}
