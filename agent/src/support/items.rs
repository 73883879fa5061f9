//! Lists what goes into a support bundle. Only what is named here is read: no key, kubeconfig or snapshot is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use joinwright_model::bundle::FileKind;
use joinwright_model::net::Family;

use crate::bundle::Bundle;
use crate::diagnose::pod_logs::{LOG_DIR, find_log_files};
use crate::firewall::system::live_rules::has_legacy_tables;
use crate::host::exec;

pub const REPORT: &str = "report.json";
/// The current run of a container, and the one that crashed before it.
const LOGS_PER_CONTAINER: usize = 2;
const MAX_POD_LOGS: usize = 30;
const MAX_CONFIG_FILES: usize = 200;

/// The agent's own commands, by the name of their file.
const AGENT_COMMANDS: [(&str, &str); 5] = [
    (REPORT, "check --output=json"),
    ("diagnosis.txt", "diagnose --since=6h --no-check"),
    ("etcd-status.txt", "etcd status"),
    ("etcd-snapshots.txt", "etcd snapshot --list"),
    ("versions/joinwright-agent.txt", "--version"),
];

/// A program that is not installed is left out. None of these changes a setting, or prints a process's arguments.
const COMMANDS: [(&str, &str); 31] = [
    ("versions/kernel.txt", "uname -a"),
    ("versions/os.txt", "cat /etc/os-release"),
    ("versions/systemd.txt", "systemctl --version"),
    ("versions/kubeadm.txt", "kubeadm version"),
    ("versions/kubelet.txt", "kubelet --version"),
    ("versions/containerd.txt", "containerd --version"),
    ("versions/crio.txt", "crio --version"),
    ("versions/runc.txt", "runc --version"),
    ("versions/etcd.txt", "etcd --version"),
    ("versions/iptables.txt", "iptables --version"),
    ("host/uptime.txt", "uptime"),
    ("host/memory.txt", "cat /proc/meminfo /proc/swaps"),
    ("host/disks.txt", "df --local --human-readable --print-type"),
    ("host/inodes.txt", "df --local --inodes"),
    ("host/kernel-modules.txt", "lsmod"),
    (
        "host/sysctls.txt",
        "sysctl --all --pattern forward|bridge-nf|rp_filter|conntrack_(max|count)|inotify",
    ),
    (
        "host/services.txt",
        "systemctl list-units --all --type=service,timer --no-pager",
    ),
    ("host/processes.txt", "ps -e -o pid,ppid,stat,etime,rss,pcpu,comm"),
    ("host/kubernetes-files.txt", "ls -lRA /etc/kubernetes /etc/cni/net.d"),
    ("network/addresses.txt", "ip -details -stats address"),
    ("network/routes.txt", "ip -4 route show table all"),
    ("network/routes-ipv6.txt", "ip -6 route show table all"),
    ("network/rules.txt", "ip -4 rule"),
    ("network/rules-ipv6.txt", "ip -6 rule"),
    ("network/neighbours.txt", "ip neighbour"),
    (
        "network/listeners.txt",
        "ss --listening --numeric --tcp --udp --processes",
    ),
    ("firewall/nftables.txt", "nft list ruleset"),
    ("firewall/iptables.txt", "iptables-save"),
    ("firewall/ip6tables.txt", "ip6tables-save"),
    ("firewall/ufw.txt", "ufw status verbose"),
    ("firewall/firewalld.txt", "firewall-cmd --list-all-zones"),
];

/// The journal's entries, by the name of their file and journalctl's filter.
const JOURNALS: [(&str, &str); 10] = [
    ("kubelet", "--unit=kubelet"),
    ("containerd", "--unit=containerd"),
    ("crio", "--unit=crio"),
    ("etcd", "--unit=etcd"),
    ("keepalived", "--unit=keepalived"),
    ("joinwright-etcd-snapshot", "--unit=joinwright-etcd-snapshot"),
    ("joinwright-renew-certificate", "--unit=joinwright-renew-certificate"),
    ("joinwright-agent-service", "--unit=joinwright-agent"),
    ("joinwright-agent", "--identifier=joinwright-agent"),
    ("kernel", "_TRANSPORT=kernel"),
];

const CONFIG_PATTERNS: [&str; 30] = [
    "/var/lib/joinwright/node.json",
    "/var/lib/joinwright/result.json",
    "/var/lib/joinwright/bootstrap.json",
    "/var/lib/joinwright/restore.json",
    "/var/lib/joinwright/vetoes.json",
    "/etc/joinwright/kubeadm-settings.yaml",
    "/etc/joinwright/patches/kubeletconfiguration+merge.yaml",
    "/etc/joinwright/proxy.env",
    "/etc/kubernetes/kubeadm*.yaml",
    "/etc/kubernetes/*/etcd.yaml",
    "/etc/kubernetes/*/kube-apiserver.yaml",
    "/etc/kubernetes/*/kube-controller-manager.yaml",
    "/etc/kubernetes/*/kube-scheduler.yaml",
    "/var/lib/kubelet/*config.yaml",
    "/var/lib/kubelet/kubeadm-flags.env",
    "/etc/default/kubelet",
    "/etc/sysconfig/kubelet",
    "/etc/etcd/*.conf",
    "/etc/containerd/config.toml",
    "/etc/containerd/conf.d/*.toml",
    "/etc/containerd/certs.d/*/hosts.toml",
    "/etc/cni/net.d/*.conflist",
    "/etc/cni/net.d/*.conf",
    "/etc/keepalived/keepalived.conf",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/fstab",
    "/etc/sysctl.conf",
    "/etc/sysctl.d/*.conf",
];
const UNITS: [&str; 5] = [
    "kubelet",
    "containerd",
    "etcd",
    "joinwright-agent",
    "joinwright-renew-certificate",
];

#[derive(Clone)]
pub struct Item {
    /// Its path in the archive.
    pub name: String,
    pub source: Source,
}

#[derive(Clone)]
pub enum Source {
    /// A program, and its arguments separated by spaces.
    Command(String, &'static str),
    Config(PathBuf),
    /// journalctl's filter.
    Journal(&'static str),
    ContainerLog(PathBuf),
    /// Why the item is not collected.
    LeftOut(String),
}

/// Returns the programs to run, the most important first.
pub fn list_commands() -> Vec<Item> {
    let mut items = Vec::new();
    let mut add = |name: String, source| items.push(Item { name, source });
    // As processes of their own, these can be killed when their time is up.
    let this_program = format!("/proc/{}/exe", std::process::id());
    for (name, arguments) in AGENT_COMMANDS {
        add(name.to_owned(), Source::Command(this_program.clone(), arguments));
    }
    for (name, command) in COMMANDS {
        let (program, arguments) = command.split_once(' ').unwrap_or((command, ""));
        if exec::find_executable(program).is_some() {
            add(name.to_owned(), Source::Command(program.to_owned(), arguments));
        }
    }
    // Without a table, these would load the legacy kernel modules.
    for (family, program) in [
        (Family::V4, "iptables-legacy-save"),
        (Family::V6, "ip6tables-legacy-save"),
    ] {
        if has_legacy_tables(family).unwrap_or(false) {
            add(
                format!("firewall/{program}.txt"),
                Source::Command(program.to_owned(), ""),
            );
        }
    }
    items
}

/// Returns the configs and the logs.
pub fn list_files() -> Vec<Item> {
    let mut items = Vec::new();
    let mut add = |name: String, source| items.push(Item { name, source });
    let private_files = list_private_bundle_files();
    for path in list_config_files().take(MAX_CONFIG_FILES) {
        let name = format!("config{}", path.display());
        if private_files.contains(&path) {
            add(name, Source::LeftOut("it is a private item of `files`".to_owned()));
        } else {
            add(name, Source::Config(path));
        }
    }
    for (name, filter) in JOURNALS {
        add(format!("journal/{name}.log"), Source::Journal(filter));
    }
    match list_pod_logs() {
        Ok(paths) => {
            for path in paths {
                let name = Path::new("pods").join(path.strip_prefix(LOG_DIR).unwrap_or(&path));
                add(name.to_string_lossy().into_owned(), Source::ContainerLog(path));
            }
        }
        Err(error) => add("pods/".to_owned(), Source::LeftOut(format!("{error:#}"))),
    }
    items
}

/// Returns the private items of the cluster file's `files`, and the manifests that have a Secret.
pub fn list_private_bundle_files() -> Vec<PathBuf> {
    let Ok(Some(bundle)) = Bundle::read_installed() else {
        return Vec::new();
    };
    let files = bundle
        .manifest
        .files
        .iter()
        .filter(|file| file.kind == FileKind::CustomSecret);
    files.map(|file| PathBuf::from(file.path.as_str())).collect()
}

fn list_config_files() -> impl Iterator<Item = PathBuf> {
    let mut patterns = CONFIG_PATTERNS.map(str::to_owned).to_vec();
    for unit in UNITS {
        for root in ["/etc", "/usr/lib"] {
            patterns.push(format!("{root}/systemd/system/{unit}.service"));
            patterns.push(format!("{root}/systemd/system/{unit}.service.d/*.conf"));
        }
    }
    patterns.into_iter().flat_map(|pattern| find_files(&pattern))
}

/// Returns the regular files that match a shell pattern.
pub fn find_files(pattern: &str) -> Vec<PathBuf> {
    let paths = glob::glob(pattern).into_iter().flatten().flatten();
    paths.filter(|path| path.is_file()).collect()
}

/// Returns the newest logs of the control plane, kube-proxy and the network plugin. No application's log is among them.
fn list_pod_logs() -> Result<Vec<PathBuf>> {
    let mut logs = find_log_files(Path::new(LOG_DIR), SystemTime::UNIX_EPOCH)?;
    logs.reverse();
    let mut counts = BTreeMap::new();
    logs.retain(|path| {
        let container = path.parent().and_then(Path::file_name).map(ToOwned::to_owned);
        let count: &mut usize = counts.entry(container).or_default();
        *count += 1;
        *count <= LOGS_PER_CONTAINER
    });
    logs.truncate(MAX_POD_LOGS);
    Ok(logs)
}
