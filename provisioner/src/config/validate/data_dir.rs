//! Decides which folders on a host are suitable for etcd's data and snapshots.

use joinwright_model::InvalidValue;
use joinwright_model::paths::HostPath;

/// The default data directory of etcd under systemd. It differs from kubeadm's, because a plain `kubeadm reset` empties
/// /var/lib/etcd even if kubeadm does not manage the etcd that uses it.
pub const DEFAULT_SYSTEMD_DATA_DIR: &str = "/var/lib/etcd-data";

/// The default data directory of kubeadm's stacked etcd.
pub const KUBEADM_DATA_DIR: &str = "/var/lib/etcd";

/// System folders that may be read-only for a service. Their subfolders are unsuitable too.
const READ_ONLY_FOLDERS: &[&str] = &["/usr", "/etc", "/boot", "/bin", "/sbin", "/lib", "/lib64"];

/// Folders whose contents are not kept. Their subfolders are unsuitable too.
const TEMPORARY_FOLDERS: &[&str] = &[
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

/// Folders that other programs also use. Their subfolders are suitable.
const SHARED_FOLDERS: &[&str] = &[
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

/// Whether `path` is read-only, temporary, or shared with other programs.
pub fn is_unsuitable_for_data(path: &HostPath) -> bool {
    let is_within_any = |folders: &[&str]| folders.iter().any(|folder| path.is_within(folder));
    is_within_any(READ_ONLY_FOLDERS) || is_within_any(TEMPORARY_FOLDERS) || SHARED_FOLDERS.contains(&path.as_str())
}

/// Returns an error if `path` is unsuitable as etcd's data directory.
pub fn check_data_dir(path: &HostPath) -> Result<(), InvalidValue> {
    if is_unsuitable_for_data(path) {
        return Err(InvalidValue::new(
            "etcd cannot keep its data here, because this folder is read-only, temporary or shared",
            format!("Use a dedicated folder, such as {DEFAULT_SYSTEMD_DATA_DIR}."),
        ));
    }
    Ok(())
}
