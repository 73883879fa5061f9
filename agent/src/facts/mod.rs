//! What is so on this host. A fact is read when a check first asks for it: once, and with a deadline.

mod backoff;
pub mod cluster;
pub mod etcd;
pub mod expected;
pub mod firewall;
pub mod host;
pub mod identity;
pub mod installed;
pub mod joined;
pub mod kernel;
pub mod kubelet;
pub mod membership;
pub mod network;
pub mod peers;
pub mod pki;
pub mod pre_join;
pub mod runtime;
pub mod settings;
pub mod swap;
pub mod sysctl;
pub mod unneeded_keys;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use joinwright_model::plan::Kubelet;

use crate::etcd::local;
use crate::etcd::view;
use crate::firewall::rules::need::Need;
use crate::firewall::rules::ruleset::{Backend, Ruleset};
use crate::firewall::system::iptables;
use crate::host::network::https::RequestError;
use crate::host::network::links::Links;
use crate::host::network::sockets::Listener;
use crate::kube::api;
use expected::Expected;

/// Longer than any one program or request may take, so that those name their own cause first.
const DEADLINE: Duration = Duration::from_secs(25);

/// Why a fact is not known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FactError {
    pub reason: String,
    /// The check, or the family, that reports the cause.
    pub blocked_by: Option<&'static str>,
}

pub type Fact<T> = Result<T, FactError>;

impl FactError {
    pub fn new(reason: impl ToString) -> Self {
        Self {
            reason: reason.to_string(),
            blocked_by: None,
        }
    }

    pub fn after(check: &'static str, reason: impl ToString) -> Self {
        Self {
            reason: reason.to_string(),
            blocked_by: Some(check),
        }
    }
}

impl From<anyhow::Error> for FactError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(format!("{error:#}"))
    }
}

impl From<FactError> for anyhow::Error {
    fn from(unread: FactError) -> Self {
        Self::msg(unread.reason)
    }
}

impl From<std::io::Error> for FactError {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

/// What one look leaves for the next, in a run that looks more than once.
#[derive(Clone, Default)]
pub struct Memory {
    pub peers: peers::Memory,
    terms: etcd::terms::Memory,
    /// Between the looks of the service.
    interval: Option<Duration>,
    api: backoff::Backoff<Result<api::Server, RequestError>>,
    etcd: backoff::Backoff<Vec<view::Answer>>,
    /// The facts that are being read, perhaps since an earlier look.
    stuck: Stuck,
}

type Stuck = Arc<Mutex<Vec<String>>>;

impl Memory {
    pub fn of_service(interval: Duration) -> Self {
        Self {
            interval: Some(interval),
            ..Self::default()
        }
    }

    /// Has the next look ask the API server and etcd, even if they have been down.
    pub fn end_pauses(&self) {
        self.api.end_pause();
        self.etcd.end_pause();
    }
}

#[derive(Clone)]
pub struct Facts {
    pub expected: Arc<Expected>,
    pub(crate) cells: Arc<Cells>,
    memory: Memory,
    /// False in tests of the checks, which must not see the machine that they run on.
    looks: bool,
}

macro_rules! facts {
    ($($name:ident: $kind:ty = $gather:expr,)+) => {
        #[derive(Default)]
        pub struct Cells {
            $(pub $name: OnceLock<Fact<$kind>>,)+
        }

        impl Facts {
            $(pub fn $name(&self) -> Fact<&$kind> {
                self.cells.$name.get_or_init(|| self.gather(stringify!($name), $gather)).as_ref().map_err(Clone::clone)
            })+
        }
    };
}

facts! {
    is_root: bool = |_| Ok(crate::host::is_root()),
    now: time::OffsetDateTime = |_| Ok(time::OffsetDateTime::now_utc()),
    units: host::Units = host::units,
    resources: host::Resources = host::resources,
    disks: Vec<host::Disk> = host::disks,
    missing_programs: Vec<&'static str> = host::missing_programs,
    clock_is_synchronised: bool = host::clock_is_synchronised,
    selinux: host::Selinux = host::selinux,
    host_name: identity::HostName = identity::host_name,
    machine: identity::Machine = identity::machine,
    cloud_init: Option<identity::CloudInit> = identity::cloud_init,
    resolution: identity::Resolution = identity::resolution,
    command_line: Vec<String> = kernel::command_line,
    kernel_release: String = kernel::release,
    kernel_config: Option<kernel::Config> = kernel::config,
    modules: Vec<kernel::Module> = kernel::modules,
    cgroups: kernel::Cgroups = kernel::cgroups,
    swap: swap::Swap = swap::swap,
    sysctls: sysctl::Sysctls = sysctl::sysctls,
    links: Links = |_| Ok(Links::read()?),
    listeners: Vec<Listener> = network::listeners,
    iptables_backend: Option<Backend> = |_| Ok(iptables::default_backend()),
    cni_has_started: bool = firewall::cni_has_started,
    rules_now: Ruleset = firewall::now::rules,
    rules_at_boot: Ruleset = firewall::at_boot::rules,
    needs: Vec<Need> = firewall::needs::needs,
    meetings: peers::Meetings = peers::meetings,
    name_servers: Vec<network::NameServer> = network::host_name_servers,
    pod_resolver: network::PodResolver = network::pod_resolver,
    proxies: Vec<network::Proxy> = network::proxies,
    networkd: Option<network::Networkd> = network::networkd,
    network_manager: Option<Vec<joinwright_model::systemd::Setting>> = network::network_manager,
    kubelet: kubelet::Setup = kubelet::setup,
    kubeadm_version: Option<joinwright_model::versions::Version> = kubelet::kubeadm_version,
    kubelet_version: Option<joinwright_model::versions::Version> = kubelet::kubelet_version,
    wanted_images: Vec<String> = kubelet::wanted_images,
    sockets: Vec<runtime::Socket> = runtime::sockets,
    containerd: Option<runtime::Containerd> = runtime::containerd,
    certificates: Vec<pki::Entry> = pki::certificates,
    unneeded_keys: Vec<unneeded_keys::UnneededKey> = unneeded_keys::unneeded_keys,
    installed_files: Vec<installed::Difference> = installed::differences,
    leftovers: Vec<String> = installed::leftovers,
    endpoint_addresses: Result<Vec<SocketAddr>, String> = cluster::endpoint_addresses,
    paths: Vec<cluster::Path> = cluster::paths,
    api: Result<api::Server, RequestError> = cluster::api,
    own_node: Result<Option<api::Node>, RequestError> = cluster::own_node,
    other_nodes: Vec<api::Node> = pre_join::other_nodes,
    shared_kubelet: Kubelet = pre_join::shared_kubelet,
    cluster_view: crate::peer::protocol::ClusterView = pre_join::cluster_view,
    token_answer: Result<(), RequestError> = pre_join::token_answer,
    join_time: Option<time::OffsetDateTime> = joined::join_time,
    creation_times: api::CreationTimes = joined::creation_times,
    lease: Option<api::nodes::Lease> = joined::lease,
    lease_conflicts: usize = joined::lease_conflicts,
    kubelet_health: Option<Result<(), RequestError>> = joined::kubelet_health,
    own_api: Result<Vec<String>, RequestError> = joined::own_api,
    cni_files: joined::CniFiles = joined::cni_files,
    node_names: Vec<String> = |facts| facts.administer("the Nodes cannot be listed", api::nodes::names),
    services: api::services::Services = joined::services,
    settings: settings::Settings = settings::settings,
    etcd: Vec<view::Answer> = etcd::answers,
    term_rise: etcd::terms::Rise = etcd::terms::rise,
    etcd_settings: Option<local::Local> = etcd::own::settings,
    etcd_data: etcd::own::Data = etcd::own::data,
    misplaced_etcd_data: Option<crate::etcd::data_report::Holding> = etcd::other_data::misplaced,
    etcd_reached: u64 = |facts| Ok(facts.etcd_data()?.folders.reached()?),
    snapshot_silence: Duration = etcd::own::snapshot_silence,
    etcd_testimony: crate::etcd::data_report::EtcdDataReport = etcd::testimony::testimony,
    etcd_home: etcd::own::Home = etcd::own::home,
    sync_times: Vec<Duration> = etcd::own::sync_times,
    etcd_clients: Vec<etcd::clients::Client> = etcd::clients::clients,
}

impl Facts {
    pub fn new(expected: Expected) -> Self {
        Self {
            expected: Arc::new(expected),
            cells: Arc::default(),
            memory: Memory::default(),
            looks: true,
        }
    }

    pub fn remembering(self, memory: &Memory) -> Self {
        Self {
            memory: memory.clone(),
            ..self
        }
    }

    #[cfg(test)]
    pub fn blind(expected: Expected) -> Self {
        Self {
            looks: false,
            ..Self::new(expected)
        }
    }

    fn gather<T: Send + 'static>(&self, name: &str, gather: fn(&Self) -> Fact<T>) -> Fact<T> {
        if !self.looks {
            return Err(FactError::new(format!("no fact `{name}` was given")));
        }
        let facts = self.clone();
        within(DEADLINE, &self.memory.stuck, &name.replace('_', " "), move || {
            gather(&facts)
        })
    }

    pub fn is_the_services(&self) -> bool {
        self.memory.interval.is_some()
    }

    /// Lets the caller send packets. A bundle that was meant for another host names someone else's addresses.
    pub fn may_talk(&self) -> Fact<()> {
        let planned = self.expected.plan().map(|plan| plan.node.addresses.primary());
        match planned {
            Some(address) if self.links()?.find(address).is_none() => Err(FactError::after(
                "identity.address",
                format!("nothing is sent, because this host lacks {address}"),
            )),
            _ => Ok(()),
        }
    }
}

/// On a thread of its own, because a read from a dead NFS mount cannot be interrupted, only left behind. No second
/// thread follows it there.
fn within<T: Send + 'static>(
    deadline: Duration,
    stuck: &Stuck,
    what: &str,
    work: impl FnOnce() -> Fact<T> + Send + 'static,
) -> Fact<T> {
    struct Reading(Stuck, String);
    impl Drop for Reading {
        fn drop(&mut self) {
            self.0
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .retain(|name| *name != self.1);
        }
    }
    let overdue = || FactError::new(format!("reading the {what} took more than {} s", deadline.as_secs()));
    {
        let mut names = stuck.lock().unwrap_or_else(PoisonError::into_inner);
        if names.iter().any(|name| name == what) {
            return Err(overdue());
        }
        names.push(what.to_owned());
    }
    let (reading, (sender, receiver)) = (Reading(stuck.clone(), what.to_owned()), mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        let outcome = work();
        drop(reading);
        drop(sender.send(outcome));
    })?;
    receiver.recv_timeout(deadline).map_err(|error| match error {
        mpsc::RecvTimeoutError::Timeout => overdue(),
        mpsc::RecvTimeoutError::Disconnected => FactError::new(format!("reading the {what} met a bug in joinwright")),
    })?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_never_returns_is_left_behind_once() {
        let ((_keep_open, never), stuck) = (mpsc::channel::<()>(), Stuck::default());
        let outcome = within(Duration::from_millis(10), &stuck, "disks", move || Ok(never.recv()));
        assert!(
            outcome
                .unwrap_err()
                .reason
                .starts_with("reading the disks took more than")
        );
        assert!(within(DEADLINE, &stuck, "disks", || Ok(())).is_err());
        assert_eq!(
            [(); 2].map(|()| within(DEADLINE, &stuck, "swap", || Ok(1))),
            [Ok(1), Ok(1)]
        );
    }
}
