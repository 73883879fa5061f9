//! The values that the running node has for the settings that it cannot take.

use joinwright_model::immutable::{self, UNSET, Values};
use joinwright_model::names::EtcdMode;
use joinwright_model::versions::Version;

use crate::etcd::local::Runner;
use crate::facts::Facts;
use crate::host::answers;
use crate::host::systemd::flag;
use crate::kube::kubeadm::static_pod;

type Found = Vec<(&'static str, Option<String>)>;

/// What cannot be read is left out.
pub fn values(facts: &Facts) -> Values {
    let found = [of_kubelet(facts), of_api_server(), of_etcd(facts)]
        .into_iter()
        .flatten()
        .flatten();
    found
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect()
}

fn of_kubelet(facts: &Facts) -> Option<Found> {
    let kubelet = facts.kubelet().ok().filter(|kubelet| kubelet.config.is_mapping())?;
    let field = |key, name: &str| {
        let value = kubelet.config[name].as_str().or(immutable::default_of(key));
        (key, value.map(str::to_owned))
    };
    // A kubelet that someone else set up may have only one of the node's addresses.
    let is_set_up_by_us = facts
        .expected
        .plan()
        .is_some_and(|plan| plan.kubernetes.founder.is_some());
    let node_ip = flag(&kubelet.command, "node-ip").filter(|_| is_set_up_by_us);
    let version = facts.kubelet_version().ok().copied().flatten();
    Some(vec![
        (immutable::ADDRESS, node_ip.map(str::to_owned)),
        (
            immutable::KUBERNETES_VERSION,
            version.map(|version| version.to_string()),
        ),
        (immutable::CGROUP_DRIVER, Some(kubelet.settings.cgroup_driver.clone())),
        field(immutable::DNS_DOMAIN, "clusterDomain"),
        field(immutable::CLUSTER_DOMAIN, "clusterDomain"),
        field(immutable::CPU_MANAGER_POLICY, "cpuManagerPolicy"),
        field(immutable::MEMORY_MANAGER_POLICY, "memoryManagerPolicy"),
        field(immutable::STATIC_POD_PATH, "staticPodPath"),
    ])
}

fn of_api_server() -> Option<Found> {
    let command = static_pod("kube-apiserver").ok()??.words();
    let of_flag = |key, name| {
        (
            key,
            flag(&command, name).or(immutable::default_of(key)).map(str::to_owned),
        )
    };
    Some(vec![
        of_flag(immutable::ETCD_PREFIX, "etcd-prefix"),
        of_flag(immutable::ENCRYPTION, "encryption-provider-config"),
    ])
}

fn of_etcd(facts: &Facts) -> Option<Found> {
    let member = facts.etcd_settings().ok()?.as_ref()?;
    let wal_dir = Some(member.config.text("wal-dir").unwrap_or(UNSET).to_owned());
    Some(match &member.runner {
        Runner::Pod(pod) if facts.expected.etcd.mode == EtcdMode::Stacked => {
            let tag = pod.image.rsplit('/').next().and_then(Version::find_in);
            vec![
                (immutable::STACKED_WAL_DIR, wal_dir),
                (immutable::STACKED_IMAGE_TAG, tag.map(|tag| tag.to_string())),
            ]
        }
        _ => {
            let version = answers::ask("etcd", &["--version"], &[])
                .ok()
                .and_then(|said| Version::find_in(&said));
            vec![
                (immutable::ETCD_WAL_DIR, wal_dir),
                (immutable::ETCD_VERSION, version.map(|it| it.to_string())),
            ]
        }
    })
}
