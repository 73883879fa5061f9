//! Validates `files`, the user's own files for the hosts.

use std::path::Path;

use joinwright_model::InvalidValue;
use joinwright_model::bundle::FileMode;
use joinwright_model::paths::{self, HostPath};

use crate::config::cluster::{File, FileContent};
use crate::config::parsed;
use crate::limits::MAX_FILES_OR_MANIFESTS;
use crate::yaml::{Field, List, Located, Problems};

/// Who else writes these files and folders, or why no file belongs there. A `*` ends the start of a name.
#[rustfmt::skip]
const RESERVED_PATHS: &[(&str, &[&str])] = &[
    ("joinwright writes", &[
        "/etc/joinwright", paths::STATE_DIR, paths::HOSTNAME, paths::HOSTS, paths::SYSCTL_CONF, paths::MODULES_CONF,
        paths::ETCD_CONF, paths::ETCD_UNIT, paths::ETCD_JOIN_CONF, paths::ETCD_PKI, paths::KUBEADM_CONFIG,
        paths::KUBEADM_REJOIN, paths::KEEPALIVED_CONF, paths::KEEPALIVED_SCRIPT, paths::KEEPALIVED_DROP_IN,
        paths::PROXY_DROP_IN, "/etc/systemd/system/joinwright-*", paths::AGENT_PROGRAMS[0], paths::AGENT_PROGRAMS[1],
        paths::FALLBACK_AGENT_DIR, "/etc/apt/sources.list.d/joinwright.list", "/etc/yum.repos.d/joinwright.repo",
    ]),
    ("joinwright edits", &["/etc/containerd/config.toml", "/etc/fstab", "/etc/nftables.conf", "/etc/sysctl.conf"]),
    ("kubeadm or the kubelet writes", &[
        "/etc/kubernetes/admin.conf", "/etc/kubernetes/super-admin.conf", "/etc/kubernetes/kubelet.conf",
        "/etc/kubernetes/bootstrap-kubelet.conf", "/etc/kubernetes/controller-manager.conf",
        "/etc/kubernetes/scheduler.conf", "/etc/kubernetes/manifests/etcd.yaml",
        "/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/manifests/kube-controller-manager.yaml",
        "/etc/kubernetes/manifests/kube-scheduler.yaml", "/etc/kubernetes/pki/ca.*", "/etc/kubernetes/pki/sa.*",
        "/etc/kubernetes/pki/apiserver*", "/etc/kubernetes/pki/front-proxy-*", "/etc/kubernetes/pki/etcd",
        "/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env", "/var/lib/kubelet/pki",
        "/var/lib/kubelet/instance-config.yaml", "/var/lib/kubelet/pods",
    ]),
    ("etcd writes", &["/var/lib/etcd", "/var/lib/etcd-data"]),
    ("a reboot empties", &["/proc", "/sys", "/dev", "/run", "/var/run"]),
];

/// Returns the valid items of `files`.
pub fn validate(field: &Field<List<parsed::File>>, problems: &mut Problems) -> Vec<File> {
    let items = field.items();
    if let Some(excess) = items.get(MAX_FILES_OR_MANIFESTS) {
        let message = format!("the list exceeds the limit of {MAX_FILES_OR_MANIFESTS} files");
        problems.add_error(
            &excess.location,
            message,
            "Put larger sets of files into the hosts' image.",
        );
        return Vec::new();
    }

    let mut files: Vec<File> = Vec::new();
    for item in items {
        let content = validate_content(item, problems);
        let Some(path) = item.path.located() else { continue };
        problems.ok_or_report(&path.location, check_not_reserved(path));
        if let Some(earlier) = files
            .iter()
            .find(|earlier| overlap(earlier.path.as_str(), path.as_str()))
        {
            let message = format!("an earlier item of `files` has the path {}", earlier.path);
            problems.add_error(&path.location, message, "Give each file a path of its own.");
        }
        if let Some(list) = item.roles.located()
            && list.is_empty_in_file()
        {
            let advice = "List the roles of the hosts that get the file, or remove the key.";
            problems.add_error(&list.location, "the list is empty", advice);
        }

        files.push(File {
            path: path.value.clone(),
            content: content.unwrap_or(FileContent::Text(String::new())),
            mode: item.mode.get().copied().unwrap_or(FileMode::PRIVATE),
            roles: item.roles.items().iter().map(|role| role.value).collect(),
        });
    }
    files
}

fn validate_content(item: &Located<parsed::File>, problems: &mut Problems) -> Option<FileContent> {
    if item.source.is_set() == item.content.is_set() {
        problems.add_error(
            &item.location,
            "a file needs either `source` or `content`",
            "Name a file to copy under `source`, or write the text under `content`.",
        );
        return None;
    }
    match item.source.get() {
        Some(source) => Some(FileContent::Source(source.0.clone())),
        None => Some(FileContent::Text(item.content.get()?.as_str().to_owned())),
    }
}

fn check_not_reserved(path: &HostPath) -> Result<(), InvalidValue> {
    for (reason, reserved_paths) in RESERVED_PATHS {
        for reserved in *reserved_paths {
            let is_reserved = match reserved.strip_suffix('*') {
                Some(start) => path.as_str().starts_with(start),
                None => overlap(reserved, path.as_str()),
            };
            if is_reserved {
                return Err(InvalidValue::new(
                    format!("{reason} {reserved}"),
                    "Choose another path, and end it with the file's name.",
                ));
            }
        }
    }
    Ok(())
}

/// Whether the paths are equal, or one is a folder of the other.
fn overlap(a: &str, b: &str) -> bool {
    Path::new(a).starts_with(b) || Path::new(b).starts_with(a)
}
