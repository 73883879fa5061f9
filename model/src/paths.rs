//! The paths of the files that joinwright installs or reads on a host, and a type for validated paths.

use std::str::FromStr;

use crate::InvalidValue;

// The operating system.

/// The host's static name.
pub const HOSTNAME: &str = "/etc/hostname";
/// The hosts file, in which joinwright manages one marked block.
pub const HOSTS: &str = "/etc/hosts";
/// The sysctls that joinwright sets at boot.
pub const SYSCTL_CONF: &str = "/etc/sysctl.d/99-joinwright.conf";
/// The kernel modules that joinwright loads at boot.
pub const MODULES_CONF: &str = "/etc/modules-load.d/joinwright.conf";

// etcd.

/// The environment file of etcd's systemd unit.
pub const ETCD_CONF: &str = "/etc/etcd/etcd.conf";
/// etcd's systemd unit.
pub const ETCD_UNIT: &str = "/etc/systemd/system/etcd.service";
/// The environment file that overrides `ETCD_CONF`. The agent writes it when it adds a member to a running etcd.
pub const ETCD_JOIN_CONF: &str = "/etc/etcd/join.conf";
/// The systemd drop-in that loads `ETCD_JOIN_CONF`.
pub const ETCD_JOIN_DROP_IN: &str = "/etc/systemd/system/etcd.service.d/zz-joinwright.conf";
/// The user that etcd's unit runs as.
pub const ETCD_USER: &str = "etcd";
/// The folder of etcd's certificates and keys. It is outside /etc/kubernetes, which `kubeadm reset` empties.
pub const ETCD_PKI: &str = "/etc/etcd/pki";
/// The folder of the client certificate for connecting to etcd. It is separate because kubeadm mounts the whole folder
/// into the API server's pod.
pub const ETCD_CLIENT_PKI: &str = "/etc/joinwright/etcd";
/// The unit that takes an etcd snapshot.
pub const SNAPSHOT_SERVICE: &str = "/etc/systemd/system/joinwright-etcd-snapshot.service";
/// The timer that starts `SNAPSHOT_SERVICE`.
pub const SNAPSHOT_TIMER: &str = "/etc/systemd/system/joinwright-etcd-snapshot.timer";
/// The default folder for etcd snapshots.
pub const SNAPSHOT_DIR: &str = "/var/lib/joinwright/snapshots";

// kubeadm and the kubelet.

/// The config for `kubeadm init` on the founder (the control plane that creates the cluster), and for `kubeadm join`
/// on every other node.
pub const KUBEADM_CONFIG: &str = "/etc/kubernetes/kubeadm.yaml";
/// The config for `kubeadm join` on the founder, with which it joins again after its host is reinstalled.
pub const KUBEADM_REJOIN: &str = "/etc/kubernetes/kubeadm-join.yaml";
/// The cluster-wide kubeadm settings. They are passed to `kubeadm init phase`, and compared with the live settings. A
/// worker's copy has only the KubeletConfiguration.
pub const KUBEADM_SETTINGS: &str = "/etc/joinwright/kubeadm-settings.yaml";
/// The folder for kubeadm's `--patches`.
pub const KUBEADM_PATCHES: &str = "/etc/joinwright/patches";
/// A node's own `kubeletConfiguration`, as a JSON merge patch.
pub const KUBELET_PATCH: &str = "/etc/joinwright/patches/kubeletconfiguration+merge.yaml";
/// kubeadm's folder of certificates and keys.
pub const KUBERNETES_PKI: &str = "/etc/kubernetes/pki";
/// The kubeconfig that kubeadm writes for the kubelet.
pub const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

/// The folder of the Kubernetes manifests that `bootstrap` applies from a control plane.
pub const ADDONS: &str = "/etc/joinwright/addons";

// keepalived. The agent writes these files itself, because only it knows the name of the host's interface.

pub const KEEPALIVED_CONF: &str = "/etc/keepalived/keepalived.conf";
/// The script with which keepalived asks the local API server whether it is ready. Under SELinux, only a script in this
/// folder may connect to any port.
pub const KEEPALIVED_SCRIPT: &str = "/usr/libexec/keepalived/joinwright-api-is-ready";
/// The systemd drop-in that restarts keepalived after a crash.
pub const KEEPALIVED_DROP_IN: &str = "/etc/systemd/system/keepalived.service.d/joinwright.conf";

// containerd and the CNI.

/// The proxy variables for containerd and the package manager. The file may contain a password.
pub const PROXY_ENV: &str = "/etc/joinwright/proxy.env";
/// The systemd drop-in that gives containerd the proxy variables.
pub const PROXY_DROP_IN: &str = "/etc/systemd/system/containerd.service.d/joinwright-proxy.conf";
/// The folder in which containerd looks up registry mirrors.
pub const REGISTRY_MIRRORS: &str = "/etc/containerd/certs.d";
/// Calico's environment file, used if Calico keeps its data in etcd.
pub const CALICO_ENV: &str = "/etc/calico/calico.env";
/// Calico's CNI configuration, used if Calico keeps its data in etcd.
pub const CALICO_CNI: &str = "/etc/cni/net.d/10-calico.conflist";

// The agent.

/// The paths at which systemd looks for the agent. The first is for a copy that no package owns.
pub const AGENT_PROGRAMS: [&str; 2] = ["/usr/local/bin/joinwright-agent", "/usr/bin/joinwright-agent"];
/// The folder for a spare copy of the agent, which the snapshot timer runs if none is at `AGENT_PROGRAMS`. It is
/// outside the usual `PATH`, so that the copy cannot shadow a package that is installed later.
pub const FALLBACK_AGENT_DIR: &str = "/usr/local/libexec/joinwright";
/// The agent's copy of the cluster CA's certificate. It is not in /etc/kubernetes/pki, because kubeadm refuses to join
/// a worker that already has the certificate there.
pub const CLUSTER_CA: &str = "/etc/joinwright/cluster-ca.crt";
/// The bootstrap token, if the files rendered for this node include one.
pub const BOOTSTRAP_TOKEN: &str = "/etc/joinwright/bootstrap-token";
/// The folder of the certificates and keys with which the agents authenticate each other.
pub const AGENT_PKI: &str = "/etc/joinwright/agent";
/// The certificate of the CA that signs the agents' certificates.
pub const AGENT_CA_CERT: &str = "/etc/joinwright/agent/ca.crt";
/// This agent's certificate. On a pool's node it comes from the enrolment, and not from the bundle.
pub const AGENT_CERT: &str = "/etc/joinwright/agent/node.crt";
pub const AGENT_KEY: &str = "/etc/joinwright/agent/node.key";
/// On a control plane, the intermediate CA that signs the agent certificates of the pools' nodes.
pub const POOL_CA_CERT: &str = "/etc/joinwright/agent/pool-ca.crt";
pub const POOL_CA_KEY: &str = "/etc/joinwright/agent/pool-ca.key";
/// In a pool's bundle, the credential with which a host asks to enrol. It is never installed.
pub const ENROLMENT_CERT: &str = "/etc/joinwright/agent/enrolment.crt";
pub const ENROLMENT_KEY: &str = "/etc/joinwright/agent/enrolment.key";
/// On a pool's node, the unit that renews `AGENT_CERT`.
pub const RENEWAL_SERVICE: &str = "/etc/systemd/system/joinwright-renew-certificate.service";
/// The timer that starts `RENEWAL_SERVICE`.
pub const RENEWAL_TIMER: &str = "/etc/systemd/system/joinwright-renew-certificate.timer";
pub const RENEWAL_TIMER_UNIT: &str = "joinwright-renew-certificate.timer";
/// The folder in which the agent keeps its state.
pub const STATE_DIR: &str = "/var/lib/joinwright";

// cloud-init.

/// The script that cloud-init runs at every boot to bootstrap the node. Unlike `runcmd`, it runs again after a power
/// cut, and it leaves the `runcmd` key free for the user.
pub const BOOT_SCRIPT: &str = "/var/lib/cloud/scripts/per-boot/joinwright";
/// Marks that `BOOT_SCRIPT` has nothing more to do. It contains the name of the script's bundle and, for a
/// pool, the machine's product UUID.
pub const BOOT_SCRIPT_DONE_MARKER: &str = "/var/lib/joinwright/cloud-init-done";

validated_string! {
    /// An absolute path on a host. It has no `.` or `..`, so it cannot escape from a folder that it is appended to.
    pub struct HostPath(String);
}

impl HostPath {
    /// Returns the path without its leading slash.
    pub fn without_leading_slash(&self) -> &str {
        &self.0[1..]
    }

    /// Whether the path is `folder` or something below it.
    pub fn is_within(&self, folder: &str) -> bool {
        std::path::Path::new(&self.0).starts_with(folder)
    }
}

/// Removes repeated and trailing slashes.
impl FromStr for HostPath {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let advice = "Write an absolute path, without `.` or `..`.";
        let Some(relative) = text.strip_prefix('/') else {
            return Err(InvalidValue::new("the path is not absolute", advice));
        };

        let components: Vec<_> = relative.split('/').filter(|component| !component.is_empty()).collect();
        if components.is_empty() || components.contains(&".") || components.contains(&"..") {
            return Err(InvalidValue::new(
                "the path does not name something below the root",
                advice,
            ));
        }
        if text.contains(char::is_control) {
            return Err(InvalidValue::new(
                "the path contains a line break or another control character",
                "Remove it.",
            ));
        }
        if text.len() > 1024 || components.iter().any(|component| component.len() > 255) {
            return Err(InvalidValue::new(
                "the path is too long",
                "Keep it to 1024 bytes, and each part to 255.",
            ));
        }
        Ok(Self(format!("/{}", components.join("/"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_normalised_and_cannot_escape_the_root() {
        let path: HostPath = "//var//lib/etcd/".parse().unwrap();
        assert_eq!(path.without_leading_slash(), "var/lib/etcd");

        for bad in ["", "/", "etc", "/etc/../..", "/etc/./x", "/a\nb", "/a\0"] {
            assert!(bad.parse::<HostPath>().is_err(), "{bad:?}");
        }
    }
}
