//! Reads the files that kubeadm writes on this host, and tells whether kubeadm is running.

use anyhow::{Context, Result};
use joinwright_model::static_pod::StaticPod;
use joinwright_model::systemd::{parse_environment_file, split_words};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::host::{files, systemd};

/// The folder of the static pods' manifests.
pub const MANIFESTS_DIR: &str = "/etc/kubernetes/manifests";
/// The static pods that every control plane has.
pub const CONTROL_PLANE_PODS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// The kubelet's current client certificate, with its key.
pub const KUBELET_CLIENT_CERT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
pub const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
pub const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";

/// A static pod that kubeadm sets up. They are in the order in which a change reaches them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    /// All but etcd, which need not be stacked.
    pub const KUBERNETES: [Self; 3] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// The name of its pod and of its container.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    /// Returns its part of a ClusterConfiguration.
    pub fn section(self, cluster_config: &Json) -> &Json {
        match self {
            Self::Etcd => &cluster_config["etcd"]["local"],
            Self::ApiServer => &cluster_config["apiServer"],
            Self::ControllerManager => &cluster_config["controllerManager"],
            Self::Scheduler => &cluster_config["scheduler"],
        }
    }

    pub fn manifest_path(self) -> String {
        manifest_path(self.name())
    }

    pub fn read_manifest(self) -> Result<Json> {
        let path = self.manifest_path();
        parse_document(&path, &files::read_required(&path)?.text)
    }
}

/// Parses a file that has one YAML document, like [`parse_config_documents`].
pub fn parse_document(path: &str, text: &str) -> Result<Json> {
    let documents = parse_config_documents(path, text.as_bytes())?;
    documents
        .into_iter()
        .find(Json::is_object)
        .with_context(|| format!("{path} is empty"))
}

/// Whether a `kubeadm` process is running on this host with one of these subcommands, such as `join`.
///
/// A dry run does not count. It changes nothing, and the service starts some for its `drift` checks.
pub fn is_kubeadm_running(subcommands: &[&str]) -> Result<bool> {
    let entries = files::list_names("/proc")?;
    let mut pids = entries.iter().filter(|name| name.parse::<u32>().is_ok());
    Ok(pids.any(|pid| {
        let command_line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        is_kubeadm_command(&String::from_utf8_lossy(&command_line), subcommands)
    }))
}

/// `command_line` has a NUL after each word, as in /proc.
fn is_kubeadm_command(command_line: &str, subcommands: &[&str]) -> bool {
    let mut words = command_line.split('\0');
    let program = words.next().unwrap_or_default();
    let is_kubeadm = program == "kubeadm" || program.ends_with("/kubeadm");
    let is_dry_run = words
        .clone()
        .any(|word| word == "--dry-run" || word == "--dry-run=true");
    is_kubeadm && !is_dry_run && words.any(|word| subcommands.contains(&word))
}

/// Parses the YAML documents of a kubeadm config file. The error names `path` and never quotes the content, which may
/// hold secrets.
pub fn parse_config_documents(path: &str, content: &[u8]) -> Result<Vec<Json>> {
    let documents: Option<Vec<Json>> = serde_yaml::Deserializer::from_slice(content)
        .map(|document| Json::deserialize(document).ok())
        .collect();
    documents.with_context(|| format!("{path} is not valid YAML"))
}

/// The path of the manifest of a static pod, such as `kube-apiserver`.
pub fn manifest_path(name: &str) -> String {
    format!("{MANIFESTS_DIR}/{name}.yaml")
}

/// Whether kubeadm has set up a control plane on this host. The controller manager's kubeconfig counts too, because the
/// manifests may have been moved aside to stop the control plane for a while.
pub fn runs_control_plane() -> Result<bool> {
    Ok(files::exists(&manifest_path("kube-apiserver"))? || files::exists("/etc/kubernetes/controller-manager.conf")?)
}

/// Reads the manifest of a static pod, such as `kube-apiserver`. Returns `None` if there is no such manifest.
pub fn read_static_pod(name: &str) -> Result<Option<StaticPod>> {
    let Some(manifest) = files::read_text(&manifest_path(name))? else {
        return Ok(None);
    };
    let pod = StaticPod::parse(&manifest, name).map_err(anyhow::Error::msg)?;
    Ok(Some(pod))
}

/// Reads the kubelet's command line from its systemd unit. Without a unit, returns the flags that kubeadm wrote for it.
pub fn read_kubelet_command(unit: Option<&systemd::Unit>) -> Result<Vec<String>> {
    if let Some(unit) = unit
        && unit.exists()
    {
        return unit.command();
    }
    let variables = parse_environment_file(&files::read_text(KUBELET_FLAGS)?.unwrap_or_default());
    Ok(variables
        .iter()
        .flat_map(|variable| split_words(&variable.value))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kubeadm_that_changes_the_host_counts_as_running() {
        let counts = |command: &str| is_kubeadm_command(&command.replace(' ', "\0"), &["init", "join"]);
        assert!(counts("kubeadm init --config=a.yaml"));
        assert!(counts("/usr/bin/kubeadm join --dry-run=false"));
        assert!(!counts("kubeadm init phase kubelet-start --dry-run --config=a.yaml"));
        assert!(!counts("kubeadm join --dry-run=true"));
        assert!(!counts("kubeadm version"));
        assert!(!counts("man kubeadm init"));
    }
}
