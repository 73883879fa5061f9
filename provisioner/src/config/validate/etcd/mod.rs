//! Validates the `etcd` section: the mode (systemd, stacked or external), and the settings that belong to that mode.

/// The endpoints and certificates of an external etcd.
mod external;
/// The members that run on the nodes: their number, names and data directories.
mod members;
/// `etcd.settings`, which go into etcd.conf.
mod settings;
/// `etcd.snapshots`.
mod snapshots;

pub use members::member_on;
pub use snapshots::validate_snapshots;

use joinwright_model::cni::CniName;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::versions::{self, EtcdVersion, NEWEST_ETCD_MINOR, Version};

use super::node_entries::NodeEntries;
use crate::config::cluster::Etcd;
use crate::config::parsed::{self, ClusterFile};
use crate::yaml::{Located, Location, Problems, ShortOrLong};

/// Returns `etcd.mode`, or its default. Returns `None` if the mode depends on a value that is invalid.
pub fn mode(file: &ClusterFile, nodes: &NodeEntries<'_>) -> Option<EtcdMode> {
    if file.etcd.is_invalid() {
        return None;
    }
    if let Some(section) = file.etcd.get()
        && section.mode.is_set()
    {
        return section.mode.get().copied();
    }

    if nodes.count_with_role(Role::Etcd) > 0 {
        Some(EtcdMode::Systemd)
    } else if nodes.all_roles_known {
        Some(EtcdMode::Stacked)
    } else {
        None
    }
}

/// Returns the settings for `mode`, and reports the settings that belong to another mode.
pub fn validate(
    file: &ClusterFile,
    mode: Option<EtcdMode>,
    kubernetes_version: Option<Version>,
    nodes: &NodeEntries<'_>,
    problems: &mut Problems,
) -> Option<Etcd> {
    let empty_section = parsed::Etcd::default();
    let section = file.etcd.get().unwrap_or(&empty_section);
    check_worker_access(file, section, problems);

    let mode = mode?;
    check_keys_belong_to_mode(section, mode, problems);
    members::check_members(section, mode, nodes, problems);

    match mode {
        EtcdMode::Stacked => Some(Etcd::Stacked),
        EtcdMode::External => external::validate(file.etcd.located()?, problems),
        EtcdMode::Systemd => {
            if let Some(version) = section.version.located() {
                check_version(version, kubernetes_version, problems);
            }
            members::check_data_dirs(section, nodes, problems);

            let version = section.version.get().copied();
            let settings = settings::validate(section.settings.entries(), version, nodes, problems);
            let token = match section.token.get() {
                Some(token) => token.0.clone(),
                None => file.name.get()?.to_string(),
            };
            Some(Etcd::Systemd {
                version,
                token,
                settings,
            })
        }
    }
}

/// Checks that the user has allowed workers to access etcd, if the network plugin needs that.
fn check_worker_access(file: &ClusterFile, section: &parsed::Etcd, problems: &mut Problems) {
    // An invalid value has its own error.
    if section.allow_worker_access.is_true() || section.allow_worker_access.is_invalid() {
        return;
    }
    if let Some((CniName::CalicoEtcd, location)) = cni_name(file) {
        problems.add_error(
            location,
            "this gives every worker an etcd credential, with which it can read every Secret",
            "Use `calico`, which needs none, or accept that with `etcd.allowWorkerAccess: true`.",
        );
    }
}

/// Returns the network plugin that the cluster file names, and the location of the name.
fn cni_name(file: &ClusterFile) -> Option<(CniName, &Location)> {
    let cni = file.network.get()?.cni.located()?;
    match &cni.value {
        ShortOrLong::Short(name) => Some((*name, &cni.location)),
        ShortOrLong::Long(section) => section.name.located().map(|name| (name.value, &name.location)),
    }
}

fn check_keys_belong_to_mode(section: &parsed::Etcd, mode: EtcdMode, problems: &mut Problems) {
    let mut require_mode = |required_mode: EtcdMode, location: Option<&Location>, advice: &str| {
        if mode != required_mode
            && let Some(location) = location
        {
            let message = format!("this is for etcd mode {required_mode}, but the mode is {mode}");
            problems.add_error(location, message, advice);
        }
    };

    let advice = "Remove it, or give some nodes the role `etcd`. The settings of stacked etcd go under \
                  kubeadm.clusterConfiguration.etcd.local.";
    require_mode(EtcdMode::Systemd, section.version.location(), advice);
    require_mode(EtcdMode::Systemd, section.data_dir.location(), advice);
    require_mode(EtcdMode::Systemd, section.token.location(), advice);
    require_mode(EtcdMode::Systemd, section.settings.location(), advice);

    let advice = "Remove it, or set `etcd.mode: external`.";
    require_mode(EtcdMode::External, section.endpoints.location(), advice);
    require_mode(EtcdMode::External, section.ca_file.location(), advice);
    require_mode(EtcdMode::External, section.cert_file.location(), advice);
    require_mode(EtcdMode::External, section.key_file.location(), advice);
}

/// Warns about an etcd version that is too new for joinwright to know, or too old for kubeadm.
fn check_version(version: &Located<EtcdVersion>, kubernetes_version: Option<Version>, problems: &mut Problems) {
    if version.minor > NEWEST_ETCD_MINOR {
        problems.add_warning(
            &version.location,
            format!("this is newer than 3.{NEWEST_ETCD_MINOR}, the newest etcd that joinwright knows"),
            format!("etcd's files are rendered as for 3.{NEWEST_ETCD_MINOR}. Check etcd's log when it first starts."),
        );
    }

    let Some(kubernetes_version) = kubernetes_version else {
        return;
    };
    let oldest = versions::KubeadmRelease::for_version(kubernetes_version).min_etcd_version;
    if version.is_older_than(oldest) {
        problems.add_warning(
            &version.location,
            format!("`kubeadm init` {kubernetes_version} refuses an etcd older than {oldest}"),
            format!("Use etcd {oldest} or later."),
        );
    }
}
