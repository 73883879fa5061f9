//! Works out which keys of the cluster file caused the differences between a node's old and new plan. A plan is the
//! node's settings, as stored in its bundle's node.json (`MANIFEST_FILE`).
//!
//! For each difference that a key explains, the key is recorded, and the new value is copied into a clone of the old
//! plan. If that clone still differs from the new plan at the end, node.json is listed as a changed file. So a field
//! that this module does not know is never overlooked.

use joinwright_model::bundle::MANIFEST_FILE;
use joinwright_model::cni::Cni;
use joinwright_model::immutable;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::packages::Repository;
use joinwright_model::plan::{EtcdMember, Plan};
use joinwright_model::versions::{KubeadmRelease, NEWEST_KUBERNETES_MINOR, Version};

use super::node_changes::{NodeChanges, changed_digest};

const EXTRA_PORTS: &str = "firewall.extraPorts";
const CLUSTER_CONFIGURATION: &str = "kubeadm.clusterConfiguration";
/// The settings for which the plan may hold only a digest (a short hash). The summary names them without their values.
const DIGEST_ONLY_SETTINGS: [&str; 4] = ["kubernetes.extraSANs", "etcd.token", "etcd.settings", "etcd.endpoints"];
/// The other digests that this module knows. A change in any digest outside these two lists stays unexplained.
const OTHER_EXPLAINED_DIGESTS: [&str; 4] = [EXTRA_PORTS, CLUSTER_CONFIGURATION, "kubeadm", "etcd.version"];

/// Records the changed settings in `changes`, which must already hold the settings that were found by comparing the
/// node's files.
///
/// `node_list_changed` says whether any node is added or removed.
pub fn explain_differences(old: &Plan, new: &Plan, node_list_changed: bool, changes: &mut NodeChanges) {
    let mut comparison = PlanComparison {
        old,
        new,
        updated: old.clone(),
        changes,
    };
    comparison.explain_direct_settings();
    comparison.explain_packages();
    comparison.explain_extra_ports();

    // These fields are compared only if the IP families and etcd's mode are unchanged, because many default values
    // depend on those two. Neither can change once a render has recorded them in the lock file, `cluster.lock`.
    let same_families = old.network.service_subnets.families() == new.network.service_subnets.families();
    if same_families && old.etcd.mode == new.etcd.mode {
        comparison.explain_network();
        comparison.explain_node_list(node_list_changed);
        if old.node.roles == new.node.roles {
            comparison.explain_role_dependent_settings();
        }
    }
    comparison.explain_digests();

    if comparison.updated != *new {
        changes.add_unexplained_file(MANIFEST_FILE);
    }
}

struct PlanComparison<'a> {
    old: &'a Plan,
    new: &'a Plan,
    /// The old plan, with the new value in each field whose difference has been accounted for.
    updated: Plan,
    changes: &'a mut NodeChanges,
}

impl PlanComparison<'_> {
    /// Explains the fields that hold the value of one key, and depend on nothing else.
    fn explain_direct_settings(&mut self) {
        let Self {
            updated, new, changes, ..
        } = self;
        changes.record_values_and_copy(
            "kubernetes.version",
            &mut updated.kubernetes.version,
            &new.kubernetes.version,
        );
        changes.record_and_copy(
            "kubernetes.imageRepository",
            &mut updated.kubernetes.image_repository,
            &new.kubernetes.image_repository,
        );
        changes.record_optional_and_copy("network.cni.mtu", &mut updated.network.cni.mtu, &new.network.cni.mtu);
        changes.record_optional_and_copy("etcd.version", &mut updated.etcd.version, &new.etcd.version);
        changes.record_values_and_copy("firewall.mode", &mut updated.firewall.mode, &new.firewall.mode);
        changes.record_values_and_copy("agent.port", &mut updated.agent.port, &new.agent.port);
        changes.record_and_copy(
            "agent.interval",
            &mut updated.agent.interval_seconds,
            &new.agent.interval_seconds,
        );
        changes.record_and_copy("pools", &mut updated.own_pool, &new.own_pool);
        // The control planes' list of pools also has the lifetime of the certificates that they issue.
        for (updated, new) in updated.pools.iter_mut().zip(&new.pools) {
            changes.record_and_copy(
                "pki.validity",
                &mut updated.certificate_validity_seconds,
                &new.certificate_validity_seconds,
            );
        }
        changes.record_and_copy("pools", &mut updated.pools, &new.pools);
        changes.record_and_copy("agent.metrics", &mut updated.agent.metrics, &new.agent.metrics);
        changes.record_and_copy("agent.waive", &mut updated.agent.waive, &new.agent.waive);
        changes.record_and_copy(
            "kubeadm.ignorePreflightErrors",
            &mut updated.kubernetes.ignore_preflight_errors,
            &new.kubernetes.ignore_preflight_errors,
        );
        changes.record_optional_and_copy(
            immutable::VIRTUAL_IP,
            &mut updated.kubernetes.virtual_ip,
            &new.kubernetes.virtual_ip,
        );
        changes.record_and_copy(
            "network.adminSubnets",
            &mut updated.network.admin_subnets,
            &new.network.admin_subnets,
        );
        changes.record_values_and_copy(
            "network.cni.install",
            &mut updated.network.installs_cni,
            &new.network.installs_cni,
        );
        changes.record_optional_and_copy(
            "converge.workerBatchSize",
            &mut updated.converge.worker_batch_size,
            &new.converge.worker_batch_size,
        );
        changes.record_values_and_copy(
            "converge.deleteEmptyDirData",
            &mut updated.converge.delete_empty_dir_data,
            &new.converge.delete_empty_dir_data,
        );
        changes.record_and_copy("labels", &mut updated.labels, &new.labels);

        if updated.node.roles != new.node.roles {
            let old_roles = immutable::roles_value(&updated.node.roles);
            changes.add_setting_with_values(immutable::ROLES, old_roles, immutable::roles_value(&new.node.roles));
            updated.node.roles = new.node.roles.clone();
        }
    }

    fn explain_packages(&mut self) {
        let (Some(updated), Some(new)) = (&mut self.updated.packages, &self.new.packages) else {
            self.changes
                .record_and_copy("packages", &mut self.updated.packages, &self.new.packages);
            return;
        };
        self.changes
            .record_optional_and_copy("packages.containerd", &mut updated.containerd, &new.containerd);

        // The URLs of the default repositories contain a Kubernetes version. A difference in that part alone is not a
        // change of `packages.repositories`.
        let old_text = without_default_versions(&updated.repositories, self.old.kubernetes.version);
        let new_text = without_default_versions(&new.repositories, self.new.kubernetes.version);
        if updated.repositories != new.repositories && old_text != new_text {
            self.changes.add_setting("packages.repositories");
        }
        updated.repositories = new.repositories.clone();
    }

    /// Explains `firewall.extraPorts`. A plan lists only the ports for its node's roles, but its digest covers the
    /// ports for all roles.
    fn explain_extra_ports(&mut self) {
        let digest_changed = changed_digest(EXTRA_PORTS, self.old, self.new).is_some();
        let same_roles = self.old.node.roles == self.new.node.roles;
        let new_ports = &self.new.firewall.extra_ports;
        if self.old.firewall.extra_ports == *new_ports {
            if digest_changed {
                self.changes
                    .add_unexplained_file(&format!("{MANIFEST_FILE} (only its digest of {EXTRA_PORTS})"));
            }
        } else if digest_changed || same_roles {
            self.changes
                .record_and_copy(EXTRA_PORTS, &mut self.updated.firewall.extra_ports, new_ports);
        }
    }

    fn explain_network(&mut self) {
        let updated = &mut self.updated.network;
        let new = &self.new.network;
        let changes = &mut *self.changes;
        changes.record_values_and_copy("network.podSubnet", &mut updated.pod_subnets, &new.pod_subnets);
        changes.record_values_and_copy(
            "network.serviceSubnet",
            &mut updated.service_subnets,
            &new.service_subnets,
        );
        if updated.cni != new.cni {
            changes.add_setting_with_values("network.cni", describe_cni(updated.cni), describe_cni(new.cni));
            updated.cni = new.cni;
        }

        // The node subnets and the endpoint default to the nodes' addresses. If both plans may be using that default, a
        // difference does not show that the key changed.
        if !may_have_default_node_subnets(self.old) || !may_have_default_node_subnets(self.new) {
            changes.record_and_copy("network.nodeSubnets", &mut updated.node_subnets, &new.node_subnets);
        }
        if !may_have_default_endpoint(self.old) || !may_have_default_endpoint(self.new) {
            let new_endpoint = &self.new.kubernetes.endpoint;
            changes.record_values_and_copy(
                "kubernetes.endpoint",
                &mut self.updated.kubernetes.endpoint,
                new_endpoint,
            );
        }
    }

    /// Explains the node's address, and what its bundle says about the other nodes.
    fn explain_node_list(&mut self, node_list_changed: bool) {
        let Self {
            old,
            new,
            updated,
            changes,
        } = self;
        changes.record_values_and_copy(immutable::ADDRESS, &mut updated.node.addresses, &new.node.addresses);
        changes.record_and_copy("nodes", &mut updated.peer_labels, &new.peer_labels);
        changes.record_and_copy("nodes", &mut updated.peer_taints, &new.peer_taints);

        // The CNI decides which nodes are etcd's clients, and so which nodes and etcd members a plan lists. A
        // difference is therefore blamed on `nodes` only if the CNI is unchanged.
        if old.network.cni.name == new.network.cni.name {
            changes.record_and_copy("nodes", &mut updated.peers, &new.peers);
            if !have_same_names_and_urls(&old.etcd.members, &new.etcd.members) {
                changes.record_and_copy("nodes", &mut updated.etcd.members, &new.etcd.members);
                updated.etcd.endpoints = new.etcd.endpoints.clone();
            }
        }

        // These two fields are blamed on `nodes` only if some node is known to have changed. They can also differ for
        // other reasons, such as a deleted `cluster.lock`.
        if node_list_changed || old.node != new.node || changes.has_setting_under("nodes") {
            changes.record_and_copy("nodes", &mut updated.revoked_agent_keys, &new.revoked_agent_keys);
            changes.record_and_copy("nodes", &mut updated.network.node_subnets, &new.network.node_subnets);
        }
    }

    /// Explains the fields that also depend on the node's roles. Call this only if the roles are unchanged.
    fn explain_role_dependent_settings(&mut self) {
        let changes = &mut *self.changes;
        changes.record_and_copy("taints", &mut self.updated.taints, &self.new.taints);
        changes.record_and_copy(
            "kubeletExtraArgs",
            &mut self.updated.kubernetes.kubelet_extra_args,
            &self.new.kubernetes.kubelet_extra_args,
        );
        for (key, is_cni) in [("network.cni.manifest", true), ("addons", false)] {
            let [old, new] =
                [self.old, self.new].map(|plan| plan.addons.iter().filter(move |addon| addon.is_cni == is_cni));
            if !old.eq(new) {
                changes.add_setting(key);
            }
        }
        self.updated.addons = self.new.addons.clone();
        if let (Some(old), Some(new)) = (self.old.local_etcd_member(), self.new.local_etcd_member())
            && old.name != new.name
        {
            changes.add_setting_with_values(immutable::ETCD_NAME, &old.name, &new.name);
        }

        let updated = &mut self.updated.etcd;
        let new = &self.new.etcd;
        changes.record_optional_and_copy(
            self.new.etcd_data_dir_setting_key(),
            &mut updated.data_dir,
            &new.data_dir,
        );
        if let (Some(updated), Some(new)) = (&mut updated.snapshots, &new.snapshots) {
            changes.record_values_and_copy("etcd.snapshots.dir", &mut updated.dir, &new.dir);
            changes.record_values_and_copy("etcd.snapshots.keep", &mut updated.keep, &new.keep);
            changes.record_and_copy(
                "etcd.snapshots.interval",
                &mut updated.interval_seconds,
                &new.interval_seconds,
            );
        }
        changes.record_and_copy("etcd.snapshots", &mut updated.snapshots, &new.snapshots);

        let was_and_is_etcd_client = !updated.endpoints.is_empty() && !new.endpoints.is_empty();
        if new.mode == EtcdMode::External && was_and_is_etcd_client {
            changes.record_and_copy("etcd.endpoints", &mut updated.endpoints, &new.endpoints);
            changes.record_and_copy("etcd.caFile", &mut updated.client.ca, &new.client.ca);
            changes.record_and_copy("etcd.certFile", &mut updated.client.cert, &new.client.cert);
            changes.record_and_copy("etcd.keyFile", &mut updated.client.key, &new.client.key);
        }
    }

    /// Explains the settings of which the plan holds only a digest, or only a few values.
    fn explain_digests(&mut self) {
        let Self {
            old,
            new,
            updated,
            changes,
        } = self;
        for key in DIGEST_ONLY_SETTINGS {
            if changed_digest(key, old, new).is_some() {
                changes.add_setting(key);
            }
        }
        changes.kubeadm_digest_change = changed_digest("kubeadm", old, new);
        if let Some(old_domain) = old.immutable.get(immutable::DNS_DOMAIN)
            && let Some(new_domain) = new.immutable.get(immutable::DNS_DOMAIN)
            && old_domain != new_domain
        {
            changes.add_setting(immutable::DNS_DOMAIN);
        }

        // This digest also changes with kubeadm's API version, which decides how `extraArgs` is written.
        let same_api = KubeadmRelease::for_version(old.kubernetes.version).api
            == KubeadmRelease::for_version(new.kubernetes.version).api;
        if changed_digest(CLUSTER_CONFIGURATION, old, new).is_some()
            && same_api
            && !changes.has_setting_under(CLUSTER_CONFIGURATION)
        {
            changes.add_setting(CLUSTER_CONFIGURATION);
        }

        for key in DIGEST_ONLY_SETTINGS.into_iter().chain(OTHER_EXPLAINED_DIGESTS) {
            if let Some(digests) = changed_digest(key, old, new) {
                updated.digests.insert(key.to_owned(), digests.new);
            }
        }
        // These fields repeat a few of kubeadm's, the kubelet's and etcd's settings for the agent.
        let sources = ["kubeadm", "kubeletConfiguration", "etcd.settings"];
        if changes.kubeadm_digest_change.is_some() || sources.iter().any(|source| changes.has_setting_under(source)) {
            updated.kubernetes.kubelet = new.kubernetes.kubelet.clone();
            updated.kubernetes.approves_serving_certificates = new.kubernetes.approves_serving_certificates;
            updated.kubernetes.kube_proxy = new.kubernetes.kube_proxy;
            updated.kubernetes.kube_proxy_mode = new.kubernetes.kube_proxy_mode;
            updated.immutable = new.immutable.clone();
        }
    }
}

/// The repositories as text, without the versions in the default URLs on pkgs.k8s.io: the cluster's, and for the key
/// the newest.
fn without_default_versions(repositories: &[Repository], kubernetes: Version) -> String {
    let mut text = serde_json::json!(repositories).to_string();
    for minor in [kubernetes.minor, NEWEST_KUBERNETES_MINOR] {
        text = text.replace(&format!("pkgs.k8s.io/core:/stable:/v{}.{minor}/", kubernetes.major), "");
    }
    text
}

/// The CNI's name, and its encapsulation if that is not the default.
fn describe_cni(cni: Cni) -> String {
    if cni.encapsulation == Cni::from(cni.name).encapsulation {
        cni.name.to_string()
    } else {
        format!("{} with {}", cni.name, cni.encapsulation)
    }
}

/// Whether every node subnet is a single address, as it is without `network.nodeSubnets`.
fn may_have_default_node_subnets(plan: &Plan) -> bool {
    let subnets = &plan.network.node_subnets;
    subnets
        .iter()
        .all(|subnet| subnet.prefix_len() == subnet.max_prefix_len())
}

/// Whether the API endpoint is a control plane's address, as it is without `kubernetes.endpoint`.
fn may_have_default_endpoint(plan: &Plan) -> bool {
    let address = plan.kubernetes.endpoint.address();
    let mut nodes = plan.peers.iter().chain([&plan.node]);
    nodes.any(|node| node.roles.has(Role::ControlPlane) && Some(node.addresses.primary()) == address)
}

/// Whether two lists have the same etcd members. The field `initial` (whether a member is one of those that start
/// the etcd cluster) is ignored, because it comes from `cluster.lock` and not from the cluster file.
fn have_same_names_and_urls(old: &[EtcdMember], new: &[EtcdMember]) -> bool {
    let is_same = |(old, new): (&EtcdMember, &EtcdMember)| {
        old.name == new.name && old.node == new.node && old.peer_url == new.peer_url
    };
    old.len() == new.len() && old.iter().zip(new).all(is_same)
}
