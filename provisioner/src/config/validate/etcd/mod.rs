//! Rules for etcd: its mode, its members, and who may reach it.

pub mod settings;
pub mod snapshots;

use joinwright_model::Invalid;
use joinwright_model::cni::CniName;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::paths::HostPath;
use joinwright_model::versions::{self, NEWEST_ETCD_MINOR, Version};

use super::network;
use super::nodes::{Host, Hosts, refuse_repeats};
use crate::config::{Etcd, Kubeadm, Member, parsed};
use crate::yaml::{At, Field, Place, Problems};

/// Not /var/lib/etcd: a plain `kubeadm reset` empties that, whoever runs the etcd in it.
const DATA_DIR: &str = "/var/lib/etcd-data";
const KUBEADM_DATA_DIR: &str = "/var/lib/etcd";

/// `None` if it depends on something that could not be read.
pub fn mode(file: &parsed::File, hosts: &Hosts<'_>) -> Option<EtcdMode> {
    match &file.etcd {
        Field::Broken => None,
        Field::Given(etcd) if !etcd.mode.is_absent() => etcd.mode.get().copied(),
        _ if hosts.count(Role::Etcd) > 0 => Some(EtcdMode::Systemd),
        _ => hosts.roles_known.then_some(EtcdMode::Stacked),
    }
}

pub fn validate(
    file: &parsed::File,
    mode: Option<EtcdMode>,
    kubernetes: Option<Version>,
    hosts: &Hosts<'_>,
    problems: &mut Problems,
) -> Option<Etcd> {
    let nothing = parsed::Etcd::default();
    let typed = file.etcd.get().unwrap_or(&nothing);
    check_worker_access(file, typed, problems);
    let mode = mode?;
    check_keys_fit(typed, mode, problems);
    check_members(typed, mode, hosts, problems);
    match mode {
        EtcdMode::Stacked => Some(Etcd::Stacked),
        EtcdMode::External => external(typed, file.etcd.place()?, problems),
        EtcdMode::Systemd => {
            check_version(typed, kubernetes, problems);
            check_data_dirs(typed, hosts, problems);
            let version = typed.version.get().copied();
            let settings = settings::validate(typed.settings.entries(), version, hosts, problems);
            let token = typed
                .token
                .get()
                .map(|token| token.0.clone())
                .or_else(|| Some(file.name.get()?.to_string()))?;
            Some(Etcd::Systemd {
                version,
                token,
                settings,
            })
        }
    }
}

fn member_name<'a>(host: &Host<'a>) -> Option<(&'a str, &'a Place)> {
    let own = host
        .typed
        .etcd
        .get()
        .and_then(|etcd| etcd.name.at())
        .map(|name| (name.value.0.as_str(), &name.place));
    own.or_else(|| host.typed.name.at().map(|name| (name.as_str(), &name.place)))
}

fn data_dir<'a>(typed: Option<&'a parsed::Etcd>, host: &Host<'a>) -> Option<&'a At<HostPath>> {
    host.typed
        .etcd
        .get()
        .and_then(|etcd| etcd.data_dir.at())
        .or_else(|| typed?.data_dir.at())
}

pub fn member(file: &parsed::File, mode: Option<EtcdMode>, kubeadm: &Kubeadm, host: &Host<'_>) -> Option<Member> {
    let data_dir = match mode? {
        EtcdMode::Systemd if host.has(Role::Etcd) => {
            data_dir(file.etcd.get(), host).map_or(DATA_DIR, |path| path.as_str())
        }
        EtcdMode::Stacked if host.has(Role::ControlPlane) => kubeadm
            .cluster
            .get("etcd")
            .and_then(|etcd| etcd["local"]["dataDir"].as_str())
            .unwrap_or(KUBEADM_DATA_DIR),
        _ => return None,
    };
    Some(Member {
        name: member_name(host)?.0.to_owned(),
        data_dir: data_dir.parse().ok()?,
    })
}

fn check_worker_access(file: &parsed::File, typed: &parsed::Etcd, problems: &mut Problems) {
    let Some(cni) = network::cni_name(&file.network).filter(|cni| cni.value == CniName::CalicoEtcd) else {
        return;
    };
    if typed.allow_worker_access.is_absent() || typed.allow_worker_access.get() == Some(&false) {
        problems.error(
            &cni.place,
            "this gives every worker an etcd credential, with which it can read every Secret",
            "Use `calico`, which needs none, or accept that with `etcd.allowWorkerAccess: true`.",
        );
    }
}

fn check_keys_fit(typed: &parsed::Etcd, mode: EtcdMode, problems: &mut Problems) {
    let systemd = [
        typed.version.place(),
        typed.data_dir.place(),
        typed.token.place(),
        typed.settings.place(),
    ];
    let external = [
        typed.endpoints.place(),
        typed.ca_file.place(),
        typed.cert_file.place(),
        typed.key_file.place(),
    ];
    let systemd_advice =
        "Remove it, or give nodes the role `etcd`. Stacked etcd is set under kubeadm.clusterConfiguration.etcd.local.";
    let groups = [
        (EtcdMode::Systemd, systemd, systemd_advice),
        (EtcdMode::External, external, "Remove it, or set `etcd.mode: external`."),
    ];
    for (needed, places, advice) in groups.into_iter().filter(|group| group.0 != mode) {
        for place in places.into_iter().flatten() {
            problems.error(
                place,
                format!("this is for etcd mode {needed}, and the mode is {mode}"),
                advice,
            );
        }
    }
}

fn check_members(typed: &parsed::Etcd, mode: EtcdMode, hosts: &Hosts<'_>, problems: &mut Problems) {
    for host in &hosts.all {
        if let Some(place) = host
            .typed
            .roles
            .place()
            .filter(|_| host.has(Role::Etcd) && mode != EtcdMode::Systemd)
        {
            let message = format!("the role etcd means a member under systemd, and etcd.mode is {mode}");
            problems.error(place, message, "Remove the role, or set `etcd.mode: systemd`.");
        }
        if let Some(place) = host
            .typed
            .etcd
            .place()
            .filter(|_| host.roles.is_some() && !host.has(Role::Etcd))
        {
            problems.error(
                place,
                "the node does not have the role etcd",
                "Remove this, or add the role.",
            );
        }
    }
    // Clashing node names have had their error.
    if hosts
        .with_role(Role::Etcd)
        .any(|host| host.typed.etcd.get().is_some_and(|etcd| etcd.name.get().is_some()))
    {
        let names = hosts
            .with_role(Role::Etcd)
            .filter_map(member_name)
            .map(|(name, place)| (name.to_lowercase(), place));
        refuse_repeats(names, "etcd member name", "Give each member its own name.", problems);
    }
    let members = match mode {
        EtcdMode::Systemd => hosts.count(Role::Etcd),
        EtcdMode::Stacked => hosts.count(Role::ControlPlane),
        EtcdMode::External => return,
    };
    if !hosts.roles_known {
        return;
    }
    if let Some(place) = typed.mode.place().filter(|_| members == 0 && mode == EtcdMode::Systemd) {
        problems.error(
            place,
            "no node has the role etcd",
            "Give it to one, three or five nodes.",
        );
    } else if members > 0 && members % 2 == 0 {
        let message = format!(
            "an even number of etcd members: {members} survive no more failures than {}",
            members - 1
        );
        problems.warn(&hosts.place, message, "Add or remove one.");
    }
}

fn check_version(typed: &parsed::Etcd, kubernetes: Option<Version>, problems: &mut Problems) {
    let Some(version) = typed.version.at() else { return };
    if version.minor > NEWEST_ETCD_MINOR {
        let message = format!("this is newer than 3.{NEWEST_ETCD_MINOR}, the newest etcd that joinwright knows");
        problems.warn(
            &version.place,
            message,
            "Files are rendered as for that one. Read etcd's log at its first start.",
        );
    }
    let Some(kubernetes) = kubernetes else { return };
    let oldest = versions::Kubeadm::of(kubernetes).oldest_etcd;
    if version.is_older_than(oldest) {
        let message = format!("`kubeadm init` {kubernetes} refuses an etcd older than {oldest}");
        problems.warn(&version.place, message, format!("Use etcd {oldest} or later."));
    }
}

pub fn is_unfit_for_data(path: &HostPath) -> bool {
    const READ_ONLY: &[&str] = &["/usr", "/etc", "/boot", "/bin", "/sbin", "/lib", "/lib64"];
    const NOT_KEPT: &[&str] = &[
        "/tmp",
        "/var/tmp",
        "/run",
        "/var/run",
        "/var/lock",
        "/dev",
        "/proc",
        "/sys",
        "/var/lib/kubelet",
    ];
    const SHARED: &[&str] = &[
        "/var",
        "/var/lib",
        "/var/log",
        "/var/cache",
        "/home",
        "/root",
        "/opt",
        "/srv",
        "/mnt",
    ];
    READ_ONLY.iter().chain(NOT_KEPT).any(|folder| path.is_within(folder)) || SHARED.contains(&path.as_str())
}

pub fn check_data_dir(path: &HostPath) -> Result<(), Invalid> {
    if is_unfit_for_data(path) {
        return Err(Invalid::new(
            "etcd cannot keep its data here",
            format!("Use a folder of its own, such as {DATA_DIR}."),
        ));
    }
    Ok(())
}

fn check_data_dirs(typed: &parsed::Etcd, hosts: &Hosts<'_>, problems: &mut Problems) {
    for host in hosts.with_role(Role::Etcd) {
        let Some(path) = data_dir(Some(typed), host) else {
            continue;
        };
        if let Err(invalid) = check_data_dir(path) {
            problems.invalid(&path.place, invalid);
        } else if path.is_within(KUBEADM_DATA_DIR) && host.roles.as_ref().is_some_and(|roles| roles.runs_kubelet()) {
            let message = format!("a plain `kubeadm reset` empties {KUBEADM_DATA_DIR}, even under a running etcd");
            problems.warn(
                &path.place,
                message,
                "Use another folder, or always pass `--skip-phases remove-etcd-member`.",
            );
        }
    }
}

fn external(typed: &parsed::Etcd, place: &Place, problems: &mut Problems) -> Option<Etcd> {
    let mut missing =
        |key: &str, why: &str| problems.error(&place.child(key, place.line, None), why, format!("Add `{key}`."));
    let urls = typed.endpoints.items();
    if urls.is_empty() && (typed.endpoints.is_absent() || typed.endpoints.get().is_some_and(|list| list.whole)) {
        missing("endpoints", "an external etcd needs its client URLs");
    }
    let uses_tls = urls.iter().any(|url| url.tls);
    match (typed.cert_file.is_absent(), typed.key_file.is_absent()) {
        (false, true) => missing("keyFile", "a client certificate needs its key"),
        (true, false) => missing("certFile", "a client key needs its certificate"),
        _ => {}
    }
    if typed.ca_file.is_absent() && (uses_tls || !typed.cert_file.is_absent()) {
        missing("caFile", "etcd's certificate cannot be verified without its CA");
    }
    refuse_repeats(
        urls.iter().map(|url| (&url.value, &url.place)),
        "URL",
        "List each member once.",
        problems,
    );
    for url in urls.iter().filter(|url| !url.tls) {
        if uses_tls || !typed.cert_file.is_absent() || !typed.ca_file.is_absent() {
            problems.error(
                &url.place,
                "plain HTTP cannot be mixed with TLS",
                "Use https for every member.",
            );
        } else {
            problems.warn(
                &url.place,
                "without TLS, anyone who can reach this can read every Secret",
                "Use https.",
            );
        }
    }
    let mut endpoints = typed.endpoints.get()?.values();
    endpoints.sort();
    let [ca, cert, key] = [&typed.ca_file, &typed.cert_file, &typed.key_file].map(|file| file.get().cloned());
    Some(Etcd::External {
        endpoints,
        ca,
        cert,
        key,
    })
}
