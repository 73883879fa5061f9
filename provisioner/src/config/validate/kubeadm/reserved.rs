//! The fields of kubeadm's documents that the user may not set, because joinwright renders them or relies on them.

use joinwright_model::InvalidValue;

/// Groups of field paths, each with advice on what to do instead of setting them.
pub type ReservedFields = &'static [(&'static [&'static str], &'static str)];

const API_VERSION_AND_KIND: (&[&str], &str) = (
    &["apiVersion", "kind"],
    "Remove it: it follows from kubernetes.version.",
);

const STANDARD_PORT_ADVICE: &str = "Remove it: joinwright's firewall rules and checks rely on the standard port.";

/// The reserved fields of ClusterConfiguration.
#[rustfmt::skip]
pub const RESERVED_CLUSTER_FIELDS: ReservedFields = &[
    API_VERSION_AND_KIND,
    (&["clusterName"], "Set `name`."),
    (&["kubernetesVersion"], "Set `kubernetes.version`."),
    (&["controlPlaneEndpoint"], "Set `kubernetes.endpoint`."),
    (&["imageRepository"], "Set `kubernetes.imageRepository`."),
    (&["networking.podSubnet", "controllerManager.extraArgs.cluster-cidr"], "Set `network.podSubnet`."),
    (
        &["networking.serviceSubnet", "apiServer.extraArgs.service-cluster-ip-range",
            "controllerManager.extraArgs.service-cluster-ip-range"],
        "Set `network.serviceSubnet`.",
    ),
    (&["certificatesDir"], "Remove it: the CAs are installed in /etc/kubernetes/pki."),
    (&["apiServer.extraArgs.advertise-address"], "Remove it: each control plane advertises its own `address`."),
    (
        &["apiServer.extraArgs.secure-port", "controllerManager.extraArgs.secure-port",
            "scheduler.extraArgs.secure-port"],
        STANDARD_PORT_ADVICE,
    ),
    (
        &["etcd.external", "apiServer.extraArgs.etcd-servers", "apiServer.extraArgs.etcd-cafile",
            "apiServer.extraArgs.etcd-certfile", "apiServer.extraArgs.etcd-keyfile"],
        "Describe etcd under the top-level `etcd`.",
    ),
    (
        &["etcd.local.extraArgs.name", "etcd.local.extraArgs.initial-cluster",
            "etcd.local.extraArgs.initial-cluster-state", "etcd.local.extraArgs.initial-advertise-peer-urls",
            "etcd.local.extraArgs.advertise-client-urls"],
        "Remove it: kubeadm sets it for each member.",
    ),
    (&["etcd.local.extraArgs.data-dir"], "Set `dataDir` beside `extraArgs`."),
];

/// The reserved fields of KubeletConfiguration.
pub const RESERVED_KUBELET_FIELDS: ReservedFields =
    &[API_VERSION_AND_KIND, (&["port", "healthzPort"], STANDARD_PORT_ADVICE)];

/// The reserved flags of the kubelet.
#[rustfmt::skip]
pub const RESERVED_KUBELET_FLAGS: ReservedFields = &[
    (&["hostname-override"], "Set the node's `name`."),
    (&["node-ip"], "Set the node's `address`."),
    (&["node-labels"], "Set the node's `labels`."),
    (&["register-with-taints"], "Set the node's `taints`."),
    (&["port", "healthz-port"], STANDARD_PORT_ADVICE),
    (
        &["config", "kubeconfig", "bootstrap-kubeconfig", "cert-dir"],
        "Remove it: kubeadm writes the kubelet's files, and expects them at their usual paths.",
    ),
    (
        &["cgroup-driver", "cluster-domain", "cpu-manager-policy", "eviction-hard", "fail-cgroupv1", "fail-swap-on",
            "memory-manager-policy", "pod-manifest-path", "resolv-conf", "rotate-server-certificates"],
        "Set the matching field of `kubeletConfiguration`, where joinwright reads it too.",
    ),
];

/// The reserved fields of KubeProxyConfiguration.
pub const RESERVED_KUBE_PROXY_FIELDS: ReservedFields = &[
    API_VERSION_AND_KIND,
    (&["clusterCIDR"], "Set `network.podSubnet`."),
    (&["hostnameOverride"], "Remove it: every node would take this name."),
];

/// Returns an error if `path` is one of the reserved fields.
pub fn check_not_reserved(path: &str, reserved: ReservedFields) -> Result<(), InvalidValue> {
    match reserved.iter().find(|(paths, _)| paths.contains(&path)) {
        Some((_, advice)) => Err(InvalidValue::new("this would contradict the rendered config", *advice)),
        None => Ok(()),
    }
}
