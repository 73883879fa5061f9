//! Files that should be on the host, and files that should not.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use joinwright_common::files::read_if_present;
use joinwright_common::sha256_hex;
use joinwright_model::bundle::{File, Kind};
use joinwright_model::hosts::find_block;
use joinwright_model::paths::{KUBELET_KUBECONFIG, KUBERNETES_PKI};

use super::{Fact, Facts};
use crate::host::files;
use crate::kube::kubeadm::{KUBELET_CLIENT, MANIFESTS};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Deviation {
    Missing,
    Content,
    Mode(u32),
}

pub struct Difference {
    pub file: File,
    pub deviation: Deviation,
}

/// Of a block file, only the addresses in the block count.
fn block_deviation(facts: &Facts, content: &[u8]) -> Option<Deviation> {
    let Ok(Some(block)) = find_block(content) else {
        return Some(Deviation::Missing);
    };
    let (block, plan) = (String::from_utf8_lossy(&content[block]), facts.expected.plan()?);
    let peers = [&plan.node].into_iter().chain(&plan.peers);
    let planned = peers.flat_map(|peer| peer.addresses.iter().map(|address| format!("{address} {}", peer.name)));
    (!block
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#'))
        .eq(planned))
    .then_some(Deviation::Content)
}

pub fn differences(facts: &Facts) -> Fact<Vec<Difference>> {
    let mut differences = Vec::new();
    for file in facts.expected.bundle_files().iter() {
        let path = Path::new(file.path.as_str());
        let deviation = match read_if_present(path)? {
            None => Some(Deviation::Missing),
            Some(content) if file.kind == Kind::Block => block_deviation(facts, &content),
            Some(content) if sha256_hex(&content) != file.sha256 => Some(Deviation::Content),
            Some(_) => Some(path.metadata()?.mode() & 0o777)
                .filter(|mode| mode & !file.mode.0 != 0)
                .map(Deviation::Mode),
        };
        differences.extend(deviation.map(|deviation| Difference {
            file: file.clone(),
            deviation,
        }));
    }
    Ok(differences)
}

/// The files of an earlier join that are still there.
pub fn leftovers(facts: &Facts) -> Fact<Vec<String>> {
    let mut paths = vec![KUBELET_KUBECONFIG.to_owned(), KUBELET_CLIENT.to_owned()];
    let kubeconfigs = [
        "bootstrap-kubelet",
        "admin",
        "super-admin",
        "controller-manager",
        "scheduler",
    ];
    paths.extend(kubeconfigs.map(|name| format!("/etc/kubernetes/{name}.conf")));
    let pods = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"];
    paths.extend(pods.map(|name| format!("{MANIFESTS}/{name}.yaml")));
    if !facts.expected.is_control_plane() {
        paths.push(format!("{KUBERNETES_PKI}/ca.crt"));
    }
    let mut found = Vec::new();
    for path in paths {
        if files::exists(&path)? {
            found.push(path);
        }
    }
    Ok(found)
}
