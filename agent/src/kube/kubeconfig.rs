//! Reads a kubeconfig file: the API server's address, the cluster's CA, and the client's certificate and key.

use std::path::Path;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::files::{parent_folder, read};
use joinwright_common::x509::Certificate;
use joinwright_model::net::Endpoint;
use joinwright_model::paths::KUBELET_KUBECONFIG;
use serde_yaml::Value as Yaml;

use super::kubeadm::KUBELET_CLIENT_CERT;
use crate::host::files;

/// The cluster and the user of a kubeconfig's current context.
pub struct Kubeconfig {
    path: &'static str,
    pub server: Endpoint,
    cluster: Yaml,
    user: Yaml,
}

impl Kubeconfig {
    /// Reads the kubelet's kubeconfig. Returns `None` if there is no usable one.
    ///
    /// A damaged file is an error if the kubelet has a client certificate, since that shows that the node has joined.
    pub fn read_for_kubelet() -> Result<Option<Self>> {
        let kubeconfig = Self::read(KUBELET_KUBECONFIG)?;
        if kubeconfig.is_none() && files::exists(KUBELET_KUBECONFIG)? && files::exists(KUBELET_CLIENT_CERT)? {
            bail!(
                "this node has joined, and {KUBELET_KUBECONFIG} is damaged. Restore it, or delete it and run \
                 `joinwright-agent reset`"
            );
        }
        Ok(kubeconfig)
    }

    /// Reads the kubeconfig at `path`. Returns `None` if there is no such file, or if it names no server.
    pub fn read(path: &'static str) -> Result<Option<Self>> {
        Ok(files::read_text(path)?.and_then(|file| Self::parse(path, &file.text)))
    }

    fn parse(path: &'static str, text: &str) -> Option<Self> {
        let config: Yaml = serde_yaml::from_str(text).ok()?;
        let context = match named_or_first(&config["contexts"], &config["current-context"]) {
            Some(entry) => &entry["context"],
            None => &Yaml::Null,
        };
        let cluster = named_or_first(&config["clusters"], &context["cluster"])?["cluster"].clone();
        let user = match named_or_first(&config["users"], &context["user"]) {
            Some(entry) => entry["user"].clone(),
            None => Yaml::Null,
        };
        Some(Self {
            path,
            server: parse_server_url(cluster["server"].as_str()?)?,
            cluster,
            user,
        })
    }

    /// Returns the certificates of the cluster's CAs, as PEM.
    pub fn ca_pem(&self) -> Result<Vec<u8>> {
        self.read_pem(&self.cluster, "certificate-authority")
    }

    /// Returns the client's certificate followed by its key, as PEM.
    pub fn client_certificate_and_key(&self) -> Result<Vec<u8>> {
        let certificate = self.read_pem(&self.user, "client-certificate")?;
        let key = self.read_pem(&self.user, "client-key")?;
        Ok([certificate, key].join(&b'\n'))
    }

    /// Whether one of its CAs has this fingerprint.
    pub fn trusts_ca(&self, fingerprint: &str) -> bool {
        let Ok(pem) = self.ca_pem() else {
            return false;
        };
        let certificates = Certificate::all_from_pem(&pem).unwrap_or_default();
        certificates.iter().any(|ca| ca.fingerprint() == fingerprint)
    }

    /// Returns the node name in the client certificate, which is the name under which the cluster knows this host.
    pub fn node_name(&self) -> Option<String> {
        let pem = self.read_pem(&self.user, "client-certificate").ok()?;
        let certificate = Certificate::from_pem(&pem).ok()?;
        certificate.common_name.strip_prefix("system:node:").map(str::to_owned)
    }

    /// Reads a PEM value. It is either embedded, under `<key>-data`, or in the file that `key` names.
    fn read_pem(&self, section: &Yaml, key: &str) -> Result<Vec<u8>> {
        if let Some(encoded) = section[format!("{key}-data").as_str()].as_str() {
            let decoded = BASE64_STANDARD.decode(encoded).ok();
            return decoded.with_context(|| format!("{} has a damaged {key}", self.path));
        }
        let Some(file_name) = section[key].as_str() else {
            bail!("{} has no {key}", self.path);
        };
        let path = parent_folder(Path::new(self.path)).join(file_name);
        read(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

/// Finds the entry called `name` in a list of contexts, clusters or users. Falls back to the first entry.
fn named_or_first<'a>(list: &'a Yaml, name: &Yaml) -> Option<&'a Yaml> {
    let entries = list.as_sequence()?;
    entries.iter().find(|entry| entry["name"] == *name).or(entries.first())
}

/// Takes the host and the port from an `https://` URL.
fn parse_server_url(url: &str) -> Option<Endpoint> {
    let host_and_port = url.strip_prefix("https://")?.split('/').next()?;
    // The colons of an IPv6 address are inside brackets.
    let has_port = host_and_port.rsplit(']').next()?.contains(':');
    if has_port {
        host_and_port.parse().ok()
    } else {
        format!("{host_and_port}:443").parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_current_context_chooses_the_server() {
        let text = "current-context: b\ncontexts: [{name: b, context: {cluster: two}}]\nclusters:\n\
                    - {name: one, cluster: {server: 'https://one:1'}}\n\
                    - {name: two, cluster: {server: 'https://[2001:db8::1]/'}}\n";
        let kubeconfig = Kubeconfig::parse("kubeconfig", text).unwrap();
        assert_eq!(kubeconfig.server.to_string(), "[2001:db8::1]:443");
    }

    #[test]
    fn a_file_without_a_server_is_not_a_kubeconfig() {
        for text in ["", "a: [", "clusters: 1"] {
            assert!(Kubeconfig::parse("kubeconfig", text).is_none(), "{text}");
        }
    }
}
