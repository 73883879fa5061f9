//! Turns the cluster file into a validated `Cluster`. The rest of the provisioner sees only the `Cluster`.

/// The validated types.
mod cluster;
/// Helpers for kubeadm's configuration documents, which the renderer also uses.
mod kubeadm_yaml;
/// The cluster file as written, before its values are checked against each other.
mod parsed;
/// The releases of the CNI plugins that joinwright installs.
mod upstream_cni;
/// The official Kubernetes package repositories.
mod upstream_packages;
/// The rules that turn the parsed file into a `Cluster`.
mod validate;

pub use cluster::{CloudInit, Cluster, Etcd, File, FileContent, Node, Pool, TlsFile};
pub use kubeadm_yaml::{build_extra_args, find_extra_arg, merge_settings};
pub use parsed::{ManifestSource, schema};
pub use upstream_cni::{CILIUM_CHART, CILIUM_RELEASE};

use crate::yaml::Problems;

impl Cluster {
    /// Parses and validates a cluster file, and reports all of its problems in one pass.
    ///
    /// Returns a cluster only if there are no errors. There may still be warnings.
    pub fn read(bytes: &[u8]) -> (Option<Self>, Problems) {
        let mut problems = Problems::default();
        let cluster = parsed::parse(bytes, &mut problems).and_then(|file| validate::validate(&file, &mut problems));
        problems.sort_and_dedup();

        if problems.errors.is_empty() {
            (cluster, problems)
        } else {
            (None, problems)
        }
    }
}
