//! The certificates that kubeadm issues on a control plane, and can renew.

use anyhow::Result;
use joinwright_common::x509::Certificate;

use super::kubeconfig::Kubeconfig;
use crate::host::files;

/// One certificate, in a file of its own or inside a kubeconfig.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KubeadmCertificate {
    /// Its name in `kubeadm certs renew`.
    pub name: &'static str,
    pub path: &'static str,
    /// Whether the program that uses it has to restart after a renewal. The others load it by themselves.
    pub needs_restart: bool,
}

const fn row(name: &'static str, path: &'static str, needs_restart: bool) -> KubeadmCertificate {
    KubeadmCertificate {
        name,
        path,
        needs_restart,
    }
}

pub const API_SERVER: KubeadmCertificate = row("apiserver", "/etc/kubernetes/pki/apiserver.crt", false);
pub const ETCD_SERVER: KubeadmCertificate = row("etcd-server", "/etc/kubernetes/pki/etcd/server.crt", false);
pub const ETCD_PEER: KubeadmCertificate = row("etcd-peer", "/etc/kubernetes/pki/etcd/peer.crt", false);

#[rustfmt::skip]
pub const ALL: [KubeadmCertificate; 11] = [
    API_SERVER,
    ETCD_SERVER,
    ETCD_PEER,
    row("etcd-healthcheck-client", "/etc/kubernetes/pki/etcd/healthcheck-client.crt", false),
    row("apiserver-etcd-client", "/etc/kubernetes/pki/apiserver-etcd-client.crt", true),
    row("apiserver-kubelet-client", "/etc/kubernetes/pki/apiserver-kubelet-client.crt", true),
    row("front-proxy-client", "/etc/kubernetes/pki/front-proxy-client.crt", true),
    row("controller-manager.conf", "/etc/kubernetes/controller-manager.conf", true),
    row("scheduler.conf", "/etc/kubernetes/scheduler.conf", true),
    row("admin.conf", "/etc/kubernetes/admin.conf", false),
    row("super-admin.conf", "/etc/kubernetes/super-admin.conf", false),
];

impl KubeadmCertificate {
    pub fn is_in_kubeconfig(self) -> bool {
        self.path.ends_with(".conf")
    }

    /// Whether only a stacked etcd uses it. With another etcd, a file at its path is not from kubeadm's CA.
    pub fn is_for_stacked_etcd(self) -> bool {
        self.name.contains("etcd")
    }

    /// Returns the files that a renewal writes.
    pub fn files(self) -> Vec<String> {
        let key = self.path.strip_suffix(".crt").map(|stem| format!("{stem}.key"));
        key.into_iter().chain([self.path.to_owned()]).collect()
    }

    /// Returns `None` if the host has no such file, or no certificate can be read from it.
    pub fn read(self) -> Result<Option<Certificate>> {
        let pem = if self.is_in_kubeconfig() {
            Kubeconfig::read(self.path)?.and_then(|kubeconfig| kubeconfig.client_certificate_and_key().ok())
        } else {
            files::read_text(self.path)?.map(|file| file.text.into_bytes())
        };
        Ok(pem.and_then(|pem| Certificate::from_pem(&pem).ok()))
    }
}
