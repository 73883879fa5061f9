//! The kinds of step that `converge` carries out.

use joinwright_model::plan::Plan;
use serde::{Deserialize, Serialize};

use crate::kube::kubeadm::Component;

/// What a step does. The steps run in the order of this list. The names are stored, so they must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    UpdateAgent,
    InstallBundle,
    RenewKubeletCertificate,
    RenewCertificates,
    RestartContainerd,
    InstallKubeadm,
    /// It comes before etcd's upgrade, which cannot be undone.
    PrepareUpgrade,
    /// etcd under systemd.
    UpgradeEtcd,
    RestartEtcd,
    UpgradeControlPlane,
    ReissueCertificates,
    ReplacePod(Component),
    RestartKubelet,
    ChangeKubeProxy,
    RestartKubeProxy,
    /// It comes after this node's components, so that only settings which have worked here reach the cluster.
    UploadSettings,
    /// It comes late, because it waits for the other control planes' API servers.
    UpgradeKubelet,
    ApplyAddons,
    SetLabelsAndTaints,
    Uncordon,
}

impl Action {
    pub fn describe(self, plan: &Plan) -> String {
        let version = plan.kubernetes.version;
        match self {
            Self::UpdateAgent => "update the agent's service".into(),
            Self::InstallBundle => "install the bundle".into(),
            Self::RenewKubeletCertificate => "give the kubelet a new client certificate, and restart it".into(),
            Self::RenewCertificates => "renew kubeadm's certificates".into(),
            Self::RestartContainerd => "restart containerd and the kubelet".into(),
            Self::UpgradeEtcd => "take a snapshot, and upgrade etcd".into(),
            Self::RestartEtcd => "restart etcd".into(),
            Self::InstallKubeadm => format!("install kubeadm {version}"),
            Self::PrepareUpgrade => format!("pull the images of {version}, and try the cluster file's flags on them"),
            Self::UpgradeControlPlane => format!("upgrade the control plane to {version}, with the bundle's settings"),
            Self::ReissueCertificates => "issue certificates with the new names".into(),
            Self::ReplacePod(component) => format!("restart {}", component.name()),
            Self::RestartKubelet => "write the kubelet's settings, and restart it".into(),
            Self::ChangeKubeProxy => "change kube-proxy's settings, and restart it on every node".into(),
            Self::RestartKubeProxy => "restart kube-proxy".into(),
            Self::UploadSettings => "update kubeadm's ConfigMaps".into(),
            Self::UpgradeKubelet => format!("upgrade the kubelet to {version}, with the bundle's settings"),
            Self::ApplyAddons => "apply the manifests".into(),
            Self::SetLabelsAndTaints => "update the Node's labels and taints".into(),
            Self::Uncordon => "uncordon the Node".into(),
        }
    }
}
