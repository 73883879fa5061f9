//! Facts: read-only information about this host and its cluster, on which checks and commands base their decisions.
//!
//! Each entry of the `facts!` list below becomes a method of [`Facts`]. The method reads its fact on the first call,
//! with a timeout, and returns the same result from then on. To read the facts again, make a new `Facts`.

mod api_clients;
mod api_server;
mod backoff;
pub mod cloud_init;
pub mod cni;
mod cross_run;
pub mod disks;
pub mod dns;
pub mod drift;
mod enrolment;
mod error;
pub mod etcd;
pub mod expected;
pub mod firewall;
pub mod host;
pub mod identity;
pub mod images;
pub mod installed_files;
pub mod kernel;
pub mod kernel_modules;
pub mod kubelet;
pub mod kubelet_flags;
pub mod kubelet_tls;
mod membership;
pub mod network;
pub mod network_managers;
mod peer_blocks;
pub mod peer_probes;
pub mod pki;
pub mod pki_specs;
pub mod pods;
pub mod port_probes;
pub mod post_join;
mod pre_join;
pub mod proxy;
pub mod runc;
pub mod runtime;
pub mod swap;
pub mod sysctl;
mod timeout;
pub mod unit_failures;
pub mod units;
pub mod unneeded_keys;
mod versions;
pub mod virtual_ip;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use joinwright_common::x509::Certificate;
use joinwright_model::paths::KUBELET_KUBECONFIG;
use joinwright_model::plan::Kubelet;
use joinwright_model::systemd::Setting;
use joinwright_model::versions::Version;
use serde_json::Value as Json;
use time::OffsetDateTime;

use crate::etcd::data_report::{DataLocation, EtcdDataReport};
use crate::etcd::restore_marker::RestoreMarker;
use crate::etcd::{endpoint_status, local};
use crate::firewall::evaluate::required_traffic::RequiredTraffic;
use crate::firewall::rules::ruleset::{Backend, Ruleset};
use crate::firewall::system::iptables;
use crate::host::network::links::Links;
use crate::host::network::request_error::RequestError;
use crate::host::network::sockets::Listener;
use crate::host::{cri, files, mounts};
use crate::kube::addons::record::AppliedAddons;
use crate::kube::api;
use crate::kube::kubeadm_certificates::KubeadmCertificate;
use crate::kube::kubeadm_workspace::KubeadmSettings;
use crate::kube::objects::{Lease, Node};
use crate::logs::Failure;
use crate::logs::kubelet::KubeletErrors;
use crate::peer::protocol::{ClusterView, NodeState};
use crate::state::restore::UnfinishedRestore;
pub use cross_run::CrossRunState;
pub use error::{FactError, FactResult};
use expected::ExpectedState;

/// The time limit for reading one fact. It is longer than the limit for any one request, and is extended while a
/// program runs, so that their more specific timeout errors come first.
const READ_TIMEOUT: Duration = Duration::from_secs(25);

/// The facts of one run of the checks. Clones share the facts that have been read.
#[derive(Clone)]
pub struct Facts {
    /// What this host should be.
    pub expected: Arc<ExpectedState>,
    pub(crate) cells: Arc<FactCells>,
    /// What one run of the checks passes on to the next.
    cross_run: CrossRunState,
    /// False in the checks' unit tests, which must not depend on the machine that runs them.
    reads_host: bool,
}

/// Declares the facts, each as `name: Type = function that reads it`.
macro_rules! facts {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $read:expr,)+) => {
        /// One cell for each fact. It is empty until the fact is first asked for.
        #[derive(Default)]
        pub struct FactCells {
            $(pub $name: OnceLock<FactResult<$type>>,)+
        }

        impl Facts {
            $(
                $(#[$doc])*
                pub fn $name(&self) -> FactResult<&$type> {
                    let fact = self.cells.$name.get_or_init(|| self.read_fact(stringify!($name), $read));
                    fact.as_ref().map_err(Clone::clone)
                }
            )+
        }
    };
}

facts! {
    // The host.

    is_root: bool = |_| Ok(crate::host::is_root()),
    now: OffsetDateTime = |_| Ok(OffsetDateTime::now_utc()),
    /// The systemd units that the agent looks at.
    units: units::Units = units::read_units,
    /// CPUs and memory.
    resources: host::Resources = host::read_resources,
    /// The free space for the kubelet, for images and for etcd.
    disks: Vec<disks::Disk> = disks::read_disks,
    /// The programs that a node may need and that are not installed.
    missing_programs: Vec<&'static str> = host::find_missing_programs,
    clock_is_synchronised: bool = host::is_clock_synchronised,
    selinux: host::Selinux = host::read_selinux,
    host_name: identity::HostName = identity::read_host_name,
    machine_ids: identity::MachineIds = identity::read_machine_ids,
    /// `None` if cloud-init will not run at the next boot.
    cloud_init: Option<cloud_init::CloudInit> = cloud_init::read_cloud_init,
    /// The addresses to which the node's name and `localhost` resolve.
    name_resolution: identity::NameResolution = identity::resolve_local_names,

    // The kernel.

    kernel_command_line: Vec<String> = kernel::read_command_line,
    kernel_release: String = kernel::read_release,
    /// The options with which the kernel was built. `None` if the host has no record of them.
    kernel_config: Option<kernel::KernelConfig> = kernel::read_config,
    /// The state of each kernel module that the node needs.
    kernel_modules: Vec<kernel_modules::KernelModule> = kernel_modules::read_required_modules,
    /// The state of each kernel module that the rules of kube-proxy and the CNI plugin use.
    netfilter_modules: Vec<kernel_modules::KernelModule> = kernel_modules::read_netfilter_modules,
    cgroups: kernel::Cgroups = kernel::read_cgroups,
    swap: swap::Swap = swap::read_swap,
    sysctls: sysctl::Sysctls = sysctl::read_sysctls,

    // The network and the firewall.

    /// Network interfaces, addresses and routes.
    links: Links = |_| Ok(Links::read()?),
    /// The sockets that listen on the ports which this node needs.
    listeners: Vec<Listener> = network::read_listeners,
    /// The backend that the `iptables` command uses.
    iptables_backend: Option<Backend> = |_| Ok(iptables::default_backend()),
    cni_has_started: bool = firewall::cni_has_started,
    /// The firewall rules that are in the kernel.
    live_firewall_rules: Ruleset = firewall::live::read_rules,
    /// The firewall rules that will be loaded at the next boot.
    boot_firewall_rules: Ruleset = firewall::boot::read_rules,
    /// The addresses of an external etcd, to which this host's firewall must allow connections.
    external_etcd: firewall::required_traffic::ExternalEtcd = firewall::required_traffic::resolve_external_etcd,
    /// The traffic that this host's firewall must allow.
    required_traffic: Vec<RequiredTraffic> = firewall::required_traffic::list_required_traffic,
    /// The table that keeps the NodePorts as closed as the input rules say.
    node_port_filter: firewall::node_ports::NodePortFilter = firewall::node_ports::read_filter,
    /// The results of contacting the other nodes' agents, and of probing the ports between them and this host.
    peer_probes: peer_probes::PeerProbes = peer_probes::probe_peers,
    /// The name servers that the host itself uses.
    name_servers: Vec<dns::NameServer> = dns::read_host_name_servers,
    /// The resolv.conf that the kubelet gives to pods.
    pod_resolver: dns::PodResolvConf = dns::read_pod_resolver,
    /// The HTTPS proxies that kubeadm, the container runtime and the kubelet would use.
    proxies: Vec<proxy::Proxy> = proxy::read_proxies,
    /// `None` if systemd-networkd is not in use.
    networkd: Option<network_managers::Networkd> = network_managers::read_networkd,
    /// NetworkManager's settings. `None` if it is not in use.
    network_manager: Option<Vec<Setting>> = network_managers::read_network_manager,

    // The kubelet, the container runtime, and their files.

    /// How the kubelet is configured, or will be once the node has joined.
    kubelet_config: kubelet::KubeletConfig = kubelet::read_kubelet_config,
    /// `None` if kubeadm is not installed.
    kubeadm_version: Option<Version> = versions::read_kubeadm_version,
    /// `None` if the kubelet is not installed.
    kubelet_version: Option<Version> = versions::read_kubelet_version,
    /// The images that kubeadm needs on this node.
    required_images: Vec<String> = images::list_required_images,
    /// The container runtimes' sockets that exist, each with its reply.
    cri_sockets: Vec<runtime::CriSocket> = runtime::query_cri_sockets,
    /// `None` if containerd is not installed.
    containerd_config: Option<runtime::ContainerdConfig> = runtime::read_containerd_config,
    /// Why kubelet.service is down or keeps restarting. Before the join it always does, for lack of its config.
    kubelet_failure: Option<Failure> = unit_failures::find_kubelet_failure,
    /// Why the container runtime's unit is down or keeps restarting.
    runtime_failure: Option<Failure> = unit_failures::find_runtime_failure,
    /// Why the kubelet would refuse its flags at its next start.
    kubelet_flags_error: Option<Failure> = kubelet_flags::find_flags_error,
    /// The programs with which containerd starts a container. `None` if the runtime is another, or does not use runc.
    runc: Option<runc::Runc> = runc::try_runc,
    /// Where the runtime looks for CNI programs, and what is there. `None` if the runtime is not containerd.
    cni_programs: Option<cni::CniPrograms> = cni::find_programs,
    /// The host's mounts, as systemd sees them.
    mounts: Vec<mounts::Mount> = |_| Ok(mounts::read_host_mounts()?),
    certificates: Vec<pki::CertificateFile> = pki::read_certificates,
    /// The certificate with which the kubelet serves its API.
    kubelet_serving_certificate: kubelet_tls::ServingCertificate = kubelet_tls::read_serving_certificate,
    /// Whether the cluster lets this control plane's API server call the kubelets. `None` if there is no way to ask.
    may_call_kubelets: Option<bool> = kubelet_tls::may_call_kubelets,
    /// The private keys on this host that its roles do not need.
    unneeded_keys: Vec<unneeded_keys::UnneededKey> = unneeded_keys::find_unneeded_keys,
    /// The bundle's files that are missing or different on the host.
    drifted_files: Vec<installed_files::DriftedFile> = installed_files::find_drifted_files,
    /// The paths of the files that an earlier join has left behind.
    leftover_files: Vec<String> = installed_files::find_leftover_files,

    // The cluster. Where a fact is itself a `Result`, its error is the failure of a request or of a DNS lookup.

    /// The addresses to which the API endpoint resolves.
    endpoint_addresses: Result<Vec<SocketAddr>, String> = api_server::resolve_endpoint,
    /// Who holds the virtual address. Only a control plane can read this.
    virtual_ip_holders: virtual_ip::Holders = virtual_ip::find_holders,
    keepalived: virtual_ip::KeepalivedState = virtual_ip::read_keepalived_state,
    /// The result of connecting to each TCP port that this node must reach.
    port_probes: Vec<port_probes::PortProbe> = port_probes::probe_required_ports,
    /// The reply of the API server behind the API endpoint.
    api_server: Result<api::ApiServerInfo, RequestError> = api_server::query_api_server,
    /// This host's Node object. `None` if the cluster has no Node of that name.
    own_node: Result<Option<Node>, RequestError> = api_server::get_own_node,

    // The cluster, as a node that has not joined can see it.

    /// The Nodes of this host and of a sample of the others, and the cluster's kubelet configuration.
    cluster_view: ClusterView = pre_join::get_cluster_view,
    /// The Nodes in `cluster_view`, except this host's.
    other_nodes: Vec<Node> = pre_join::get_other_nodes,
    /// The kubelet configuration that kubeadm gives to every joining node.
    cluster_kubelet_config: Kubelet = pre_join::get_cluster_kubelet_config,
    /// Whether the API server accepts the bootstrap token.
    token_access: Result<(), RequestError> = pre_join::try_bootstrap_token,

    // The node and the cluster after the join.

    /// When this node joined. `None` if the kubelet has no certificate that shows it.
    join_time: Option<OffsetDateTime> = post_join::read_join_time,
    /// How long ago kubeadm wrote the kubelet's kubeconfig.
    time_since_kubelet_setup: Option<Duration> = |_| Ok(files::time_since_modified(KUBELET_KUBECONFIG)),
    /// When the cluster and this host's Node were created.
    creation_times: api::CreationTimes = post_join::get_creation_times,
    /// The Lease of this host's Node.
    node_lease: Option<Lease> = post_join::get_node_lease,
    /// The errors that the kubelet has logged lately.
    kubelet_errors: KubeletErrors = |_| Ok(KubeletErrors::read()?),
    /// The reply to the kubelet's `/healthz`. `None` if it serves none.
    kubelet_health: Option<Result<(), RequestError>> = post_join::query_kubelet_health,
    /// The readiness checks that fail in this control plane's own API server.
    local_api_readiness_failures: Result<Vec<String>, RequestError> = post_join::query_local_api_readiness,
    cni_files: cni::CniFiles = cni::read_files,
    /// Why the container runtime could not load a CNI config.
    cni_load_error: Option<String> = |facts| Ok(facts.connect_to_runtime()?.cni_load_error()?),
    /// The names of all Nodes. Only a control plane can read this.
    node_names: Vec<String> = post_join::list_node_names,
    /// Whether each Node is Ready. Only a control plane can read this.
    node_summaries: Vec<api::nodes::NodeSummary> = |facts| {
        facts.read_as_admin("the Nodes cannot be listed", api::nodes::list_summaries)
    },
    /// The names of the nodes that are enrolled in pools. Only a control plane can read this.
    enrolled_names: std::collections::BTreeSet<String> = enrolment::list_enrolled_names,
    /// On a pool's node, the control plane's refusal if the node is not enrolled.
    enrolment_refusal: Option<String> = enrolment::ask_control_plane,
    /// The Services that have no endpoints. Only a control plane can read this.
    service_scan: api::services::ServiceScan = post_join::scan_services,
    /// Which manifests have been applied to the cluster. Only a control plane can read this.
    applied_addons: AppliedAddons = |facts| {
        facts.read_as_admin("the applied manifests cannot be read", AppliedAddons::get)
    },

    // How the running node differs from its bundle.
    /// The bundle's documents for kubeadm. `None` if it has none.
    kubeadm_settings: Option<KubeadmSettings> = drift::read_kubeadm_settings,
    /// The kubelet's config that kubeadm generates from the settings that all nodes share.
    shared_kubelet_config: Json = drift::kubelet::generate_shared_config,
    /// This host's Node, with all its fields.
    own_node_object: Json = drift::node::get_own_node_object,
    /// `None` if only a control plane could tell, and none answers.
    node_state: Option<NodeState> = drift::node::read_node_state,
    /// The components that run another version than the bundle has.
    version_drift: Vec<drift::versions::VersionDrift> = drift::versions::compare,
    /// The static pods of a control plane.
    static_pod_drift: Vec<drift::static_pods::PodDrift> = drift::static_pods::compare,
    /// The server certificates that have other names than they should.
    certificate_drift: Vec<drift::certificates::CertificateDrift> = drift::certificates::compare_names,
    kubelet_drift: drift::kubelet::KubeletDrift = drift::kubelet::compare,
    /// kubeadm's ConfigMaps. Only a control plane can read this.
    config_map_drift: Vec<drift::config_maps::ConfigMapDrift> = drift::config_maps::compare,
    /// etcd under systemd, and containerd.
    service_drift: drift::services::ServiceDrift = drift::services::compare,
    /// The certificates that kubeadm can renew on this host.
    kubeadm_certificates: Vec<(KubeadmCertificate, Certificate)> = drift::certificates::read_kubeadm_certificates,

    // This node's pods.

    /// The pods that the container runtime knows.
    pods: Vec<cri::Pod> = |facts| facts.connect_to_runtime()?.list_pods().map_err(runtime::runtime_does_not_answer),
    /// The files that the kubelet reads as static pods.
    manifests: Vec<pods::manifests::Manifest> = pods::manifests::read_manifests,
    /// The state of each static pod, of kube-proxy and of the network plugin's pod.
    system_pods: Vec<pods::system::SystemPod> = pods::system::inspect_system_pods,
    /// The latest error of this host's API server, while it runs.
    api_server_error: Option<Failure> = pods::find_api_server_error,
    /// The other pods that the kubelet keeps failing to start.
    stuck_pods: Vec<pods::stuck::StuckPod> = pods::stuck::find_stuck_pods,
    /// Each address of a running pod, with the pod's name.
    pod_addresses: Vec<(String, IpAddr)> = pods::list_addresses,
    /// The network plugin's VXLAN interfaces, each with its local address.
    tunnels: Vec<(String, IpAddr)> = cni::read_tunnels,

    // etcd.

    /// Why etcd.service is down or keeps restarting.
    etcd_failure: Option<Failure> = unit_failures::find_etcd_failure,
    /// The reply of each etcd endpoint, including those that a restore has left behind.
    all_etcd_replies: Vec<endpoint_status::EndpointReply> = etcd::all_endpoint_replies,
    /// `None` unless a cluster that has a quorum was restored from a snapshot.
    etcd_restore: Option<RestoreMarker> = etcd::read_restore_marker,
    /// A restore that has begun on this host, and has not finished.
    unfinished_restore: Option<UnfinishedRestore> = |_| Ok(UnfinishedRestore::read()?),
    /// The reply of each etcd endpoint, without the members that still have the data from before a restore.
    etcd_replies: Vec<endpoint_status::EndpointReply> = etcd::endpoint_replies,
    /// How much the raft term has risen over the recent runs of the checks.
    etcd_term_rise: etcd::terms::TermRise = etcd::terms::measure_term_rise,
    /// The settings of the etcd member on this host. `None` if none is installed.
    etcd_settings: Option<local::LocalMember> = etcd::local_member::read_settings,
    /// What is in the expected data directory.
    etcd_data: etcd::local_member::DataDirContents = etcd::local_member::read_data_dir,
    /// This cluster's etcd data in a directory that the bundle does not name.
    misplaced_etcd_data: Option<DataLocation> = etcd::misplaced_data::find_misplaced_data,
    /// A lower bound for the raft index that the data on this host has reached.
    etcd_min_raft_index: u64 = |facts| Ok(facts.etcd_data()?.dirs.raft_index_lower_bound()?),
    /// How long joinwright-etcd-snapshot.timer has gone without saving a snapshot.
    time_without_snapshot: Duration = etcd::local_member::time_without_snapshot,
    /// All etcd data that this host holds, and every reason to doubt that the list is complete.
    etcd_data_report: EtcdDataReport = etcd::data_search::search_for_etcd_data,
    /// The data directory's permissions and mount.
    etcd_storage: etcd::local_member::DataDirStorage = etcd::local_member::read_storage,
    /// How long each of a series of small synced writes took on etcd's disk.
    etcd_sync_times: Vec<Duration> = etcd::local_member::measure_sync_times,
    /// The programs on this host that are configured with a list of etcd endpoints.
    etcd_clients: Vec<etcd::clients::EtcdClient> = etcd::clients::find_clients,
}

impl Facts {
    /// Makes a set of facts of which none has been read yet.
    pub fn new(expected: ExpectedState) -> Self {
        Self {
            expected: Arc::new(expected),
            cells: Arc::default(),
            cross_run: CrossRunState::default(),
            reads_host: true,
        }
    }

    /// Shares `state` with the other runs of the checks that use it.
    pub fn with_cross_run_state(self, state: &CrossRunState) -> Self {
        Self {
            cross_run: state.clone(),
            ..self
        }
    }

    /// Makes facts that never read the host. Asking for a fact that the test has not put in its cell is an error.
    #[cfg(test)]
    pub fn for_test(expected: ExpectedState) -> Self {
        Self {
            reads_host: false,
            ..Self::new(expected)
        }
    }

    /// Whether the agent's service reads these facts, rather than a command.
    pub fn is_read_by_service(&self) -> bool {
        self.cross_run.service_interval.is_some()
    }

    /// Fails if this host does not have the address that the bundle gives it. Call this before sending anything: the
    /// bundle may be meant for a host on another network, and its addresses may belong to strangers on this one.
    pub fn ensure_host_has_bundle_address(&self) -> FactResult<()> {
        let Some(plan) = self.expected.plan_from_bundle() else {
            // There is no bundle.
            return Ok(());
        };
        let address = plan.node.addresses.primary();
        if self.links()?.find_address(address).is_none() {
            return Err(FactError::explained_by_check(
                "identity.address",
                format!("no packets are sent, because this host does not have {address}, its address in the bundle"),
            ));
        }
        Ok(())
    }

    /// Reads a file from the bundle or, if there is no bundle, from the host. A missing file is an error.
    fn read_required_file(&self, path: &str) -> FactResult<Vec<u8>> {
        self.expected
            .read_file(path)?
            .ok_or_else(|| FactError::explained_by_check("drift.files", format!("there is no {path}")))
    }

    fn read_fact<T: Send + 'static>(&self, name: &str, read: fn(&Self) -> FactResult<T>) -> FactResult<T> {
        if !self.reads_host {
            return Err(FactError::new(format!("no fact `{name}` was given")));
        }
        let facts = self.clone();
        let readable_name = name.replace('_', " ");
        let pending_reads = &self.cross_run.pending_reads;
        pending_reads.read_with_timeout(&readable_name, READ_TIMEOUT, move || read(&facts))
    }
}
