//! Where things lie on a node.

use std::str::FromStr;

use crate::Invalid;

pub const HOSTNAME: &str = "/etc/hostname";
pub const HOSTS: &str = "/etc/hosts";
pub const SYSCTL: &str = "/etc/sysctl.d/99-joinwright.conf";
pub const MODULES: &str = "/etc/modules-load.d/joinwright.conf";

pub const ETCD_CONF: &str = "/etc/etcd/etcd.conf";
pub const ETCD_UNIT: &str = "/etc/systemd/system/etcd.service";
/// The agent's own override for a member that joined late, and the drop-in that brings it into force.
pub const ETCD_JOIN_CONF: &str = "/etc/etcd/join.conf";
pub const ETCD_JOIN_DROP_IN: &str = "/etc/systemd/system/etcd.service.d/zz-joinwright.conf";
pub const SNAPSHOT_SERVICE: &str = "/etc/systemd/system/joinwright-etcd-snapshot.service";
pub const SNAPSHOT_TIMER: &str = "/etc/systemd/system/joinwright-etcd-snapshot.timer";
pub const SNAPSHOTS: &str = "/var/lib/joinwright/snapshots";
/// Where systemd looks for the agent. The first is not a package's.
pub const AGENT_PROGRAMS: [&str; 2] = ["/usr/local/bin/joinwright-agent", "/usr/bin/joinwright-agent"];
/// For the snapshot timer, on a host that has neither. Outside the usual path, so that it hides no later package's.
pub const SPARE_AGENT_FOLDER: &str = "/usr/local/libexec/joinwright";
pub const ETCD_USER: &str = "etcd";
/// Outside /etc/kubernetes, which `kubeadm reset` empties.
pub const ETCD_PKI: &str = "/etc/etcd/pki";
/// A folder of its own, because kubeadm mounts all of it into the API server.
pub const ETCD_CLIENT_PKI: &str = "/etc/joinwright/etcd";

/// The config for this node's next kubeadm command: `init` on the founder, `join` elsewhere.
pub const KUBEADM: &str = "/etc/kubernetes/kubeadm.yaml";
/// With this the founder comes back after a reinstall.
pub const KUBEADM_REJOIN: &str = "/etc/kubernetes/kubeadm-join.yaml";
/// On every control plane: the cluster's settings, for `kubeadm init phase` and for comparing with the live ones.
pub const KUBEADM_SETTINGS: &str = "/etc/joinwright/kubeadm-settings.yaml";
pub const KUBEADM_PATCHES: &str = "/etc/joinwright/patches";
pub const KUBERNETES_PKI: &str = "/etc/kubernetes/pki";
pub const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

/// For containerd and the package manager. It may hold a password.
pub const PROXY: &str = "/etc/joinwright/proxy.env";
pub const PROXY_DROP_IN: &str = "/etc/systemd/system/containerd.service.d/joinwright-proxy.conf";
pub const REGISTRY_MIRRORS: &str = "/etc/containerd/certs.d";

pub const CALICO_ENV: &str = "/etc/calico/calico.env";
pub const CALICO_CNI: &str = "/etc/cni/net.d/10-calico.conflist";

/// The agent's copy: kubeadm refuses to join a worker that has one in /etc/kubernetes/pki.
pub const CLUSTER_CA: &str = "/etc/joinwright/cluster-ca.crt";
pub const BOOTSTRAP_TOKEN: &str = "/etc/joinwright/bootstrap-token";
pub const AGENT_PKI: &str = "/etc/joinwright/agent";
pub const STATE: &str = "/var/lib/joinwright";
/// Unlike `runcmd`, it runs again after a power cut, and leaves that key to the user.
pub const BOOT_SCRIPT: &str = "/var/lib/cloud/scripts/per-boot/joinwright";
/// It holds the name of the node whose script has nothing more to do.
pub const BOOT_SCRIPT_DONE: &str = "/var/lib/joinwright/cloud-init-done";

checked_string! {
    /// An absolute path on a node that cannot leave the root it is joined to.
    HostPath
}

impl HostPath {
    pub fn relative(&self) -> &str {
        &self.0[1..]
    }

    pub fn is_within(&self, folder: &str) -> bool {
        std::path::Path::new(&self.0).starts_with(folder)
    }
}

impl FromStr for HostPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let advice = "Write an absolute path, without `.` or `..`.";
        let relative = text
            .strip_prefix('/')
            .ok_or_else(|| Invalid::new("the path is not absolute", advice))?;
        let parts: Vec<_> = relative.split('/').filter(|part| !part.is_empty()).collect();
        if parts.is_empty() || parts.iter().any(|part| matches!(*part, "." | "..")) {
            return Err(Invalid::new("the path does not name something below the root", advice));
        }
        if text.contains(char::is_control) {
            return Err(Invalid::new(
                "the path holds a line break or another control character",
                "Remove it.",
            ));
        }
        if text.len() > 1024 || parts.iter().any(|part| part.len() > 255) {
            return Err(Invalid::new(
                "the path is too long",
                "Keep it to 1024 bytes, and each part to 255.",
            ));
        }
        Ok(Self(format!("/{}", parts.join("/"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_below_the_root() {
        assert_eq!(
            "//var//lib/etcd/".parse::<HostPath>().unwrap().relative(),
            "var/lib/etcd"
        );
        for bad in ["", "/", "etc", "/etc/../..", "/etc/./x", "/a\nb", "/a\0"] {
            assert!(bad.parse::<HostPath>().is_err(), "{bad:?}");
        }
    }
}
