//! Reads the current values of the immutable settings from this host's kubelet, API server and etcd.
//!
//! A setting is immutable if it cannot simply be changed once the node has joined, such as the cluster's DNS domain.

use joinwright_model::immutable::{self, ImmutableValues, UNSET};
use joinwright_model::names::EtcdMode;
use joinwright_model::versions::Version;

use crate::etcd::local::Supervisor;
use crate::facts::Facts;
use crate::host::exec_cache;
use crate::host::systemd::flag_value;
use crate::kube::kubeadm::read_static_pod;

/// Pairs of an immutable setting and the field of the kubelet's config that holds its value.
///
/// kubeadm copies its `dnsDomain` to the kubelet's `clusterDomain`, so both settings are read from that field.
const KUBELET_FIELDS: [(&str, &str); 5] = [
    (immutable::DNS_DOMAIN, "clusterDomain"),
    (immutable::CLUSTER_DOMAIN, "clusterDomain"),
    (immutable::CPU_MANAGER_POLICY, "cpuManagerPolicy"),
    (immutable::MEMORY_MANAGER_POLICY, "memoryManagerPolicy"),
    (immutable::STATIC_POD_PATH, "staticPodPath"),
];

/// Pairs of an immutable setting and the API server's flag that holds its value.
const API_SERVER_FLAGS: [(&str, &str); 2] = [
    (immutable::ETCD_PREFIX, "etcd-prefix"),
    (immutable::ENCRYPTION_PROVIDER_CONFIG, "encryption-provider-config"),
];

/// Returns the values that are in effect. A setting that cannot be read is left out.
pub fn read(facts: &Facts) -> ImmutableValues {
    let mut values = ImmutableValues::new();
    add_kubelet_values(facts, &mut values);
    add_api_server_values(&mut values);
    add_etcd_values(facts, &mut values);
    values
}

fn add_kubelet_values(facts: &Facts, values: &mut ImmutableValues) {
    let Ok(kubelet) = facts.kubelet_config() else {
        return;
    };
    if !kubelet.config_with_drop_ins.is_mapping() {
        return;
    }

    // The founder is the control plane on which joinwright runs `kubeadm init`. A cluster without a founder was set up
    // by other means, so its `--node-ip` may list only one of the node's addresses and is not compared.
    let is_initialised_by_joinwright = facts
        .expected
        .plan_from_bundle()
        .is_some_and(|plan| plan.kubernetes.founder.is_some());
    if is_initialised_by_joinwright && let Some(node_ip) = flag_value(&kubelet.command, "node-ip") {
        insert(values, immutable::ADDRESS, node_ip);
    }
    if let Ok(Some(version)) = facts.kubelet_version() {
        insert(values, immutable::KUBERNETES_VERSION, version);
    }
    insert(values, immutable::CGROUP_DRIVER, &kubelet.settings.cgroup_driver);
    for (key, field) in KUBELET_FIELDS {
        if let Some(value) = kubelet.config_with_drop_ins[field]
            .as_str()
            .or(immutable::default_value(key))
        {
            insert(values, key, value);
        }
    }
}

fn add_api_server_values(values: &mut ImmutableValues) {
    let Ok(Some(pod)) = read_static_pod("kube-apiserver") else {
        return;
    };
    let command = pod.command_words();
    for (key, flag_name) in API_SERVER_FLAGS {
        if let Some(value) = flag_value(&command, flag_name).or(immutable::default_value(key)) {
            insert(values, key, value);
        }
    }
}

fn add_etcd_values(facts: &Facts, values: &mut ImmutableValues) {
    let Ok(Some(member)) = facts.etcd_settings() else {
        return;
    };
    let wal_dir = member.config.text("wal-dir").unwrap_or(UNSET);

    if let Supervisor::Pod(pod) = &member.supervisor
        && facts.expected.etcd.mode == EtcdMode::Stacked
    {
        insert(values, immutable::STACKED_ETCD_WAL_DIR, wal_dir);
        let name_and_tag = pod.image.rsplit('/').next();
        if let Some(version) = name_and_tag.and_then(Version::find_in) {
            insert(values, immutable::STACKED_ETCD_IMAGE_TAG, version);
        }
    } else {
        insert(values, immutable::ETCD_WAL_DIR, wal_dir);
        // The cached output depends on no file other than the etcd binary.
        let no_input_files = &[];
        if let Ok(output) = exec_cache::output("etcd", &["--version"], no_input_files)
            && let Some(version) = Version::find_in(&output)
        {
            insert(values, immutable::ETCD_VERSION, version);
        }
    }
}

fn insert(values: &mut ImmutableValues, key: &str, value: impl ToString) {
    values.insert(key.to_owned(), value.to_string());
}
