//! Protects kubeadm's files against a power cut: syncs them to disk, and deletes those that were only partly written.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::files::{none_if_missing, read_if_present};
use joinwright_common::x509::Certificate;
use joinwright_model::paths::KUBERNETES_PKI;

use super::context::Bootstrap;
use crate::facts::pki::public_key_of;
use crate::host::files;
use crate::kube::kubeadm::{KUBELET_CONFIG, KUBELET_FLAGS, MANIFESTS_DIR, parse_config_documents};

/// The certificates that kubeadm issues. Each has a `.crt` and a `.key` file under /etc/kubernetes/pki.
const LEAF_CERTIFICATES: [&str; 7] = [
    "apiserver",
    "apiserver-kubelet-client",
    "front-proxy-client",
    "apiserver-etcd-client",
    "etcd/server",
    "etcd/peer",
    "etcd/healthcheck-client",
];
/// The kubeconfigs that kubeadm writes. Each is a `.conf` file in /etc/kubernetes.
const KUBECONFIGS: [&str; 5] = ["admin", "super-admin", "kubelet", "controller-manager", "scheduler"];
/// The files that kubeadm writes for the kubelet, and then their folder.
const KUBELET_PATHS: [&str; 4] = [
    KUBELET_CONFIG,
    KUBELET_FLAGS,
    "/var/lib/kubelet/instance-config.yaml",
    "/var/lib/kubelet",
];

/// Syncs kubeadm's files and their folders to disk, which kubeadm itself does not do. Errors are ignored.
pub fn sync_to_disk() {
    let etcd_pki = format!("{KUBERNETES_PKI}/etcd");
    let folders = ["/etc/kubernetes", MANIFESTS_DIR, KUBERNETES_PKI, &etcd_pki];

    for folder in folders {
        for name in files::list_names(folder).unwrap_or_default() {
            sync_path(&format!("{folder}/{name}"));
        }
    }
    for path in KUBELET_PATHS {
        sync_path(path);
    }
    for folder in folders {
        sync_path(folder);
    }
}

fn sync_path(path: &str) {
    let path = Path::new(path);
    if path.is_file() || path.is_dir() {
        let _ = File::open(path).and_then(|file| file.sync_all());
    }
}

/// Deletes the certificates, keys and kubeconfigs that an interrupted kubeadm left incomplete.
///
/// kubeadm creates such a file again if it is missing, but fails if it is only partly written.
pub fn delete_incomplete(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    for path in find_incomplete()? {
        let deleted = none_if_missing(std::fs::remove_file(&path)).with_context(|| format!("cannot delete {path}"))?;
        if deleted.is_some() {
            bootstrap.record_change(format!("deleted {path}, which kubeadm had left incomplete"));
        }
    }
    Ok(())
}

/// Lists the files that are missing or do not parse. A certificate and its key are always listed together.
fn find_incomplete() -> Result<Vec<String>> {
    let mut incomplete = Vec::new();
    for name in LEAF_CERTIFICATES {
        let certificate = format!("{KUBERNETES_PKI}/{name}.crt");
        let key = format!("{KUBERNETES_PKI}/{name}.key");
        let is_pair_complete = is_complete(&certificate, is_certificate)? && is_complete(&key, is_private_key)?;
        if !is_pair_complete {
            incomplete.extend([certificate, key]);
        }
    }

    for name in KUBECONFIGS {
        let path = format!("/etc/kubernetes/{name}.conf");
        if !is_complete(&path, kubeconfig_has_user)? {
            incomplete.push(path);
        }
    }
    Ok(incomplete)
}

/// Whether the file exists and `is_valid` accepts its content.
fn is_complete(path: &str, is_valid: fn(&[u8]) -> bool) -> Result<bool> {
    let content = read_if_present(Path::new(path))?;
    Ok(content.is_some_and(|content| is_valid(&content)))
}

fn is_certificate(pem: &[u8]) -> bool {
    Certificate::from_pem(pem).is_ok()
}

fn is_private_key(pem: &[u8]) -> bool {
    public_key_of(pem).is_ok()
}

/// Whether a kubeconfig parses and has a user. `users` is the last section, so a truncated file lacks it.
fn kubeconfig_has_user(text: &[u8]) -> bool {
    let Ok(parsed) = parse_config_documents("kubeconfig", text) else {
        return false;
    };
    parsed.iter().any(|document| document["users"][0]["user"].is_object())
}
