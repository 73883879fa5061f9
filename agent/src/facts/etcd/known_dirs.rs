//! The directories other than the configured data directory in which a host may have etcd data.

use std::collections::BTreeSet;

use crate::facts::Facts;
use crate::state::data_dir_history;

/// The default data directories of kubeadm, joinwright, Debian and RHEL, in that order.
pub const DEFAULT_DATA_DIRS: [&str; 4] = [
    "/var/lib/etcd",
    "/var/lib/etcd-data",
    "/var/lib/etcd/default",
    "/var/lib/etcd/default.etcd",
];

/// Returns the data directories that this cluster's earlier bundles named on this host. Empty without a bundle.
pub fn earlier_data_dirs(facts: &Facts) -> BTreeSet<String> {
    match facts.expected.plan_from_bundle() {
        Some(plan) => data_dir_history::earlier_data_dirs(&plan.kubernetes.ca_hash),
        None => BTreeSet::new(),
    }
}
