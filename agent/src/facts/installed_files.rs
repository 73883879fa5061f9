//! Finds the bundle's files that are missing or different on the host, and the files that an earlier join has left.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use joinwright_common::files::read_if_present;
use joinwright_common::sha256_hex;
use joinwright_model::bundle::{FileKind, ManifestEntry};
use joinwright_model::hosts::find_block;
use joinwright_model::paths::{KUBELET_KUBECONFIG, KUBERNETES_PKI};
use joinwright_model::plan::Plan;

use super::{FactResult, Facts};
use crate::host::files;
use crate::kube::kubeadm::{KUBELET_CLIENT_CERT, manifest_path};

/// How a file on the host differs from the bundle's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Drift {
    Missing,
    Content,
    /// The file has this mode, which grants more permissions than the bundle's mode.
    Mode(u32),
}

/// A file of the bundle that is missing or different on the host.
pub struct DriftedFile {
    pub file: ManifestEntry,
    pub drift: Drift,
}

/// Compares each of the bundle's files with the host's.
pub fn find_drifted_files(facts: &Facts) -> FactResult<Vec<DriftedFile>> {
    let Some(plan) = facts.expected.plan_from_bundle() else {
        return Ok(Vec::new());
    };
    let mut drifted = Vec::new();
    for file in facts.expected.bundle_files() {
        if let Some(drift) = file_drift(file, plan)? {
            drifted.push(DriftedFile {
                file: file.clone(),
                drift,
            });
        }
    }
    Ok(drifted)
}

fn file_drift(file: &ManifestEntry, plan: &Plan) -> FactResult<Option<Drift>> {
    let path = Path::new(file.path.as_str());
    let Some(content) = read_if_present(path)? else {
        return Ok(Some(Drift::Missing));
    };
    // For /etc/hosts, the bundle has only a marked block of lines, not the whole file.
    if file.kind == FileKind::Block {
        return Ok(hosts_block_drift(&content, plan));
    }
    if sha256_hex(&content) != file.sha256 {
        return Ok(Some(Drift::Content));
    }
    let mode = path.metadata()?.mode() & 0o777;
    let extra_permissions = mode & !file.mode.0;
    if extra_permissions != 0 {
        return Ok(Some(Drift::Mode(mode)));
    }
    Ok(None)
}

/// Compares joinwright's block in /etc/hosts with the nodes in the bundle. Comments, and everything outside the block,
/// are ignored.
fn hosts_block_drift(content: &[u8], plan: &Plan) -> Option<Drift> {
    let Ok(Some(range)) = find_block(content) else {
        return Some(Drift::Missing);
    };
    let block = String::from_utf8_lossy(&content[range]);
    let actual_lines = block.lines().map(str::trim).filter(|line| !line.starts_with('#'));

    if actual_lines.eq(plan.hosts_lines()) {
        None
    } else {
        Some(Drift::Content)
    }
}

/// Returns the paths of the files that a join creates, and that exist on this host.
pub fn find_leftover_files(facts: &Facts) -> FactResult<Vec<String>> {
    let kubeconfigs = [
        "bootstrap-kubelet",
        "admin",
        "super-admin",
        "controller-manager",
        "scheduler",
    ];
    let static_pods = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"];

    let mut candidates = vec![KUBELET_KUBECONFIG.to_owned(), KUBELET_CLIENT_CERT.to_owned()];
    candidates.extend(kubeconfigs.map(|name| format!("/etc/kubernetes/{name}.conf")));
    candidates.extend(static_pods.map(manifest_path));
    if !facts.expected.is_control_plane() {
        candidates.push(format!("{KUBERNETES_PKI}/ca.crt"));
    }

    let mut leftovers = Vec::new();
    for path in candidates {
        if files::exists(&path)? {
            leftovers.push(path);
        }
    }
    Ok(leftovers)
}
