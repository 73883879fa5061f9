//! Running kubeadm, and what a power cut leaves of its files.

use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::diff::has_bootstrap_token;
use joinwright_common::files::{if_present, read_if_present};
use joinwright_common::output::tell;
use joinwright_common::x509::Certificate;
use joinwright_model::paths::KUBERNETES_PKI;
use serde_json::Value as Json;

use super::Run;
use crate::facts::pki::public_key_of;
use crate::host::progress::fail_point;
use crate::host::{files, program};
use crate::kube::kubeadm::{KUBELET_CONFIG, KUBELET_FLAGS, MANIFESTS, documents};
use crate::retry::timed_out;

const LAST_LINES: usize = 12;
#[rustfmt::skip]
const LEAVES: [&str; 7] = [
    "apiserver", "apiserver-kubelet-client", "front-proxy-client", "apiserver-etcd-client", "etcd/server", "etcd/peer",
    "etcd/healthcheck-client",
];
const KUBECONFIGS: [&str; 5] = ["admin", "super-admin", "kubelet", "controller-manager", "scheduler"];

pub struct Failure {
    /// It stopped before any other phase had begun.
    pub is_in_preflight: bool,
    text: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// The first document of one of the bundle's configs.
pub fn config(run: &Run<'_>, path: &str) -> Result<Json> {
    let text = run
        .bundle
        .content(path)
        .with_context(|| format!("the bundle lacks {path}"))?;
    documents(path, text)?
        .into_iter()
        .next()
        .with_context(|| format!("{path} is empty"))
}

/// The flag replaces the config's list, so it has to repeat it.
pub fn skipping(config: &Json, more: &[&str]) -> String {
    let own = config["skipPhases"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Json::as_str);
    format!(
        "--skip-phases={}",
        joinwright_model::join(own.chain(more.iter().copied()), ",")
    )
}

/// kubeadm does not sync what it writes.
fn sync_files() {
    let folders = [
        "/etc/kubernetes",
        MANIFESTS,
        KUBERNETES_PKI,
        &format!("{KUBERNETES_PKI}/etcd"),
    ]
    .map(str::to_owned);
    let within = |folder: &String| {
        files::names(folder)
            .unwrap_or_default()
            .into_iter()
            .map(|name| format!("{folder}/{name}"))
            .collect::<Vec<_>>()
    };
    let kubelet = [
        KUBELET_CONFIG,
        KUBELET_FLAGS,
        "/var/lib/kubelet/instance-config.yaml",
        "/var/lib/kubelet",
    ]
    .map(str::to_owned);
    for path in folders.iter().flat_map(within).chain(kubelet).chain(folders.clone()) {
        if Path::new(&path).is_file() || Path::new(&path).is_dir() {
            let _ = File::open(path).and_then(|file| file.sync_all());
        }
    }
}

/// Shows its progress. The outer error is the deadline, or that it could not be run.
pub fn run(run: &Run<'_>, arguments: &[&str]) -> Result<Result<(), Failure>> {
    let (mut last, mut phase, mut is_in_preflight) = (VecDeque::new(), String::new(), true);
    let ended = program::follow("kubeadm", arguments, run.options.deadline, |line| {
        let line = if has_bootstrap_token(line) {
            "(a line with the token is hidden)"
        } else {
            line.trim_end()
        };
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once("] ")) {
            tell(&format!("kubeadm: {line}"));
            if name != phase && !name.contains(' ') {
                (phase, is_in_preflight) = (
                    name.to_owned(),
                    is_in_preflight && ["init", "preflight"].contains(&name),
                );
                sync_files();
                fail_point(format!("[{name}]"));
            }
        }
        if !line.is_empty() {
            log::info!("kubeadm: {line}");
            last.push_back(line.chars().take(500).collect::<String>());
            last.drain(..last.len().saturating_sub(LAST_LINES));
        }
    })?;
    sync_files();
    let (label, last) = (
        format!("`kubeadm {}`", arguments[0]),
        joinwright_model::join(last, "\n  "),
    );
    match ended {
        Some(true) => Ok(Ok(())),
        Some(false) => Ok(Err(Failure {
            is_in_preflight,
            text: format!("{label} failed. Its last lines:\n  {last}"),
        })),
        None => Err(timed_out(&format!("{label} had come to:\n  {last}"))),
    }
}

/// kubeadm makes a missing certificate or kubeconfig again, and stops at half of one.
pub fn remove_torn_files(run: &mut Run<'_>) -> Result<()> {
    let is_whole = |path: &str, parses: fn(&[u8]) -> bool| {
        read_if_present(Path::new(path)).map(|it| it.is_some_and(|it| parses(&it)))
    };
    let mut torn = Vec::new();
    for leaf in LEAVES {
        let [certificate, key] = ["crt", "key"].map(|ending| format!("{KUBERNETES_PKI}/{leaf}.{ending}"));
        if !is_whole(&certificate, |pem| Certificate::from_pem(pem).is_ok())?
            || !is_whole(&key, |pem| public_key_of(pem).is_ok())?
        {
            torn.extend([certificate, key]);
        }
    }
    for path in KUBECONFIGS.map(|name| format!("/etc/kubernetes/{name}.conf")) {
        let has_a_user =
            |text: &[u8]| documents("", text).is_ok_and(|all| all.iter().any(|it| it["users"][0]["user"].is_object()));
        torn.extend((!is_whole(&path, has_a_user)?).then_some(path));
    }
    for path in torn {
        if if_present(std::fs::remove_file(&path))
            .with_context(|| format!("cannot delete {path}"))?
            .is_some()
        {
            run.did(format!("deleted {path}, which kubeadm had not finished"));
        }
    }
    Ok(())
}
