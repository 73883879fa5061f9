//! What kubeadm has written on this host.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::files::{folder_of, read};
use joinwright_common::x509::Certificate;
use joinwright_model::net::Endpoint;
use joinwright_model::paths::KUBELET_KUBECONFIG;
use joinwright_model::static_pod::StaticPod;
use joinwright_model::systemd::{environment_file, words};
use serde_yaml::Value as Yaml;

use crate::host::{files, systemd};

pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
pub const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
pub const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";

/// A way to the cluster.
pub struct Kubeconfig {
    path: &'static str,
    pub server: Endpoint,
    cluster: Yaml,
    user: Yaml,
}

impl Kubeconfig {
    /// A damaged one is an error beside the kubelet's certificate, which shows that the node has joined.
    pub fn of_kubelet() -> Result<Option<Self>> {
        let found = Self::read(KUBELET_KUBECONFIG)?;
        ensure!(
            found.is_some() || !files::exists(KUBELET_KUBECONFIG)? || !files::exists(KUBELET_CLIENT)?,
            "this node has joined, and {KUBELET_KUBECONFIG} is damaged. Restore it, or delete it and run `joinwright-agent reset`"
        );
        Ok(found)
    }

    /// `None` if there is no such file, or it names no server.
    pub fn read(path: &'static str) -> Result<Option<Self>> {
        Ok(files::text(path)?.and_then(|file| Self::parse(path, &file.text)))
    }

    fn parse(path: &'static str, text: &str) -> Option<Self> {
        let config: Yaml = serde_yaml::from_str(text).ok()?;
        let entry = |list: &str, name: &Yaml| {
            let entries = config[list].as_sequence()?;
            entries.iter().find(|entry| entry["name"] == *name).or(entries.first())
        };
        let context = entry("contexts", &config["current-context"]).map_or(&Yaml::Null, |entry| &entry["context"]);
        let cluster = entry("clusters", &context["cluster"])?["cluster"].clone();
        let user = entry("users", &context["user"]).map_or(Yaml::Null, |entry| entry["user"].clone());
        let server = cluster["server"]
            .as_str()?
            .strip_prefix("https://")?
            .split('/')
            .next()?;
        let has_port = server.rsplit(']').next()?.contains(':');
        let server = if has_port {
            server.parse()
        } else {
            format!("{server}:443").parse()
        }
        .ok()?;
        Some(Self {
            path,
            server,
            cluster,
            user,
        })
    }

    /// A PEM value, which stands in the file itself or in one that it names.
    fn pem(&self, section: &Yaml, key: &str) -> Result<Vec<u8>> {
        let own = self.path;
        if let Some(data) = section[format!("{key}-data").as_str()].as_str() {
            return BASE64_STANDARD
                .decode(data)
                .ok()
                .with_context(|| format!("{own} has a damaged {key}"));
        }
        let path = section[key].as_str().with_context(|| format!("{own} has no {key}"))?;
        let path = folder_of(Path::new(own)).join(path);
        read(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn authority(&self) -> Result<Vec<u8>> {
        self.pem(&self.cluster, "certificate-authority")
    }

    pub fn identity(&self) -> Result<Vec<u8>> {
        Ok([
            self.pem(&self.user, "client-certificate")?,
            self.pem(&self.user, "client-key")?,
        ]
        .join(&b'\n'))
    }

    /// Whether one of its CAs has this fingerprint.
    pub fn trusts(&self, fingerprint: &str) -> bool {
        let authorities = self
            .authority()
            .and_then(|pem| Certificate::all_from_pem(&pem))
            .unwrap_or_default();
        authorities
            .iter()
            .any(|authority| authority.fingerprint() == fingerprint)
    }

    /// The name under which the cluster knows this host.
    pub fn node_name(&self) -> Option<String> {
        let certificate = Certificate::from_pem(&self.pem(&self.user, "client-certificate").ok()?).ok()?;
        certificate.common_name.strip_prefix("system:node:").map(str::to_owned)
    }
}

/// Whether `kubeadm` is running here with one of these commands.
pub fn is_running(commands: &[&str]) -> Result<bool> {
    let is_meant = |id: &String| {
        let line = std::fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
        let mut words = line.split(|byte| *byte == 0);
        words
            .next()
            .is_some_and(|program| program == b"kubeadm" || program.ends_with(b"/kubeadm"))
            && words.any(|word| commands.iter().any(|command| command.as_bytes() == word))
    };
    Ok(files::names("/proc")?
        .iter()
        .filter(|name| name.parse::<u32>().is_ok())
        .any(is_meant))
}

/// The documents of one of kubeadm's configs. Errors never quote it.
pub fn documents(path: &str, text: &[u8]) -> Result<Vec<serde_json::Value>> {
    let read = |document| serde::Deserialize::deserialize(document).ok();
    let documents: Option<_> = serde_yaml::Deserializer::from_slice(text).map(read).collect();
    documents.with_context(|| format!("{path} is not valid YAML"))
}

/// Whether kubeadm has set up a control plane here. Its manifests may have been moved aside, to stop it for a while.
pub fn runs_control_plane() -> Result<bool> {
    Ok(files::exists(&format!("{MANIFESTS}/kube-apiserver.yaml"))?
        || files::exists("/etc/kubernetes/controller-manager.conf")?)
}

pub fn static_pod(name: &str) -> Result<Option<StaticPod>> {
    let file = files::text(&format!("{MANIFESTS}/{name}.yaml"))?;
    file.map(|file| StaticPod::read(&file, name).map_err(anyhow::Error::msg))
        .transpose()
}

/// The kubelet's command as its unit has it. Without a unit, the flags that kubeadm wrote.
pub fn kubelet_command(unit: Option<&systemd::Unit>) -> Result<Vec<String>> {
    if let Some(unit) = unit.filter(|unit| unit.exists()) {
        return unit.command();
    }
    let variables = environment_file(&files::text(KUBELET_FLAGS)?.unwrap_or_default());
    Ok(variables.iter().flat_map(|variable| words(&variable.value)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_current_context_chooses_the_server() {
        let text = "current-context: b\ncontexts: [{name: b, context: {cluster: two}}]\nclusters:\n\
                    - {name: one, cluster: {server: 'https://one:1'}}\n\
                    - {name: two, cluster: {server: 'https://[2001:db8::1]/'}}\n";
        assert_eq!(
            Kubeconfig::parse("k", text).unwrap().server.to_string(),
            "[2001:db8::1]:443"
        );
        assert!(
            ["", "a: [", "clusters: 1"]
                .iter()
                .all(|text| Kubeconfig::parse("k", text).is_none())
        );
    }
}
