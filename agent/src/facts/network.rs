//! Listeners, name servers, proxies and the host's network manager.

use std::net::IpAddr;

use joinwright_model::systemd::{self, Setting};
use joinwright_model::text_file::{Place, TextFile};

use super::{Fact, Facts};
use crate::host::network::sockets;
use crate::host::network::sockets::Listener;
use crate::host::systemd::Unit;
use crate::host::{answers, files};

const RESOLV_CONF: &str = "/etc/resolv.conf";
pub const RESOLVED_UPSTREAM: &str = "/run/systemd/resolve/resolv.conf";

pub fn listeners(facts: &Facts) -> Fact<Vec<Listener>> {
    let ports = facts.expected.layout().ports_on(&facts.expected.roles);
    Ok(sockets::listeners(
        &ports.iter().map(|port| port.traffic).collect::<Vec<_>>(),
    )?)
}

pub struct NameServer {
    pub address: IpAddr,
    pub place: Place,
}

pub fn name_servers_in(file: &TextFile) -> Vec<NameServer> {
    let server = |(place, line): (Place, &str)| {
        let address = line
            .strip_prefix("nameserver")?
            .split_whitespace()
            .next()?
            .split(['%', '#', ';'])
            .next()?;
        Some(NameServer {
            address: address.parse().ok()?,
            place,
        })
    };
    file.statements().filter_map(server).collect()
}

pub fn host_name_servers(_: &Facts) -> Fact<Vec<NameServer>> {
    let files = [files::text(RESOLV_CONF)?, files::text(RESOLVED_UPSTREAM)?];
    Ok(files.iter().flatten().flat_map(name_servers_in).collect())
}

/// The resolv.conf that the kubelet hands to CoreDNS.
pub struct PodResolver {
    /// Empty if the kubelet is told to hand none.
    pub path: String,
    pub chosen_by: String,
    /// `None` if there is no such file.
    pub servers: Option<Vec<NameServer>>,
}

pub fn pod_resolver(facts: &Facts) -> Fact<PodResolver> {
    let (kubelet, expected) = (facts.kubelet()?, &facts.expected);
    let joins = !expected.has_joined() && expected.plan().is_some();
    // A cluster that is not up yet has no setting to hand down.
    let shared = || facts.shared_kubelet().ok()?.resolv_conf.clone();
    let (path, chosen_by) = if let Some(path) = kubelet.settings.resolv_conf.clone() {
        (path, kubelet.source.as_str())
    } else if let Some(path) = joins.then(shared).flatten() {
        (path, "the cluster's ConfigMap kube-system/kubelet-config")
    } else if !expected.has_joined() && facts.units()?.is("systemd-resolved.service", Unit::is_active) {
        (RESOLVED_UPSTREAM.to_owned(), "kubeadm, where systemd-resolved runs")
    } else {
        (RESOLV_CONF.to_owned(), "the kubelet's default")
    };
    Ok(PodResolver {
        servers: files::text(&path)?.as_ref().map(name_servers_in),
        path,
        chosen_by: chosen_by.to_owned(),
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProxyUser {
    /// Whoever runs us, and so kubeadm, which copies the variables into the control plane's pods.
    Environment,
    Runtime,
    Kubelet,
}

/// A proxy for HTTPS. Its URL is not kept, because it may hold a password.
pub struct Proxy {
    pub user: ProxyUser,
    pub set_at: Place,
    pub exclusions: String,
    pub exclusions_at: Option<Place>,
}

/// As Go reads them: the upper-case name first, and an empty value as none.
pub fn proxy_in(user: ProxyUser, variables: &[Setting]) -> Option<Proxy> {
    let get = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings
            .iter()
            .filter_map(|name| systemd::last(variables, "", name))
            .find(|variable| !variable.value.is_empty())
    };
    Some(Proxy {
        user,
        set_at: get("HTTPS_PROXY")?.place.clone(),
        exclusions: get("NO_PROXY")
            .map(|variable| variable.value.clone())
            .unwrap_or_default(),
        exclusions_at: get("NO_PROXY").map(|variable| variable.place.clone()),
    })
}

pub fn proxies(facts: &Facts) -> Fact<Vec<Proxy>> {
    let variable = |key: &str, value: &str, place: Place| Setting {
        section: String::new(),
        key: key.into(),
        value: value.into(),
        place,
    };
    let own = std::env::vars_os().map(|(key, value)| {
        variable(
            &key.to_string_lossy(),
            &value.to_string_lossy(),
            Place::whole("this command's environment"),
        )
    });
    let login = systemd::environment_file(&files::text("/etc/environment")?.unwrap_or_default());
    let own = proxy_in(ProxyUser::Environment, &own.collect::<Vec<_>>());
    let mut proxies: Vec<_> = own
        .or_else(|| proxy_in(ProxyUser::Environment, &login))
        .into_iter()
        .collect();

    let manager: Vec<_> = files::with_drop_ins("systemd/system.conf")?
        .iter()
        .flat_map(systemd::settings)
        .collect();
    let mut inherited = Vec::new();
    for line in systemd::list(&manager, "Manager", "DefaultEnvironment") {
        let words = systemd::words(&line.value);
        let pairs = words.iter().filter_map(|word| word.split_once('='));
        inherited.extend(pairs.map(|(key, value)| variable(key, value, line.place.clone())));
    }
    let services = [
        ("containerd", ProxyUser::Runtime),
        ("crio", ProxyUser::Runtime),
        ("kubelet", ProxyUser::Kubelet),
    ];
    for (name, user) in services {
        if let Some(unit) = facts
            .units()?
            .get(&format!("{name}.service"))
            .filter(|unit| unit.is_in_use())
        {
            proxies.extend(proxy_in(user, &[inherited.clone(), unit.environment()?].concat()));
        }
    }
    Ok(proxies)
}

#[derive(Default)]
pub struct Networkd {
    pub version: u32,
    /// networkd.conf and its drop-ins.
    pub global: Vec<Setting>,
    /// Each .network file with its drop-ins, in the order in which they are tried.
    pub networks: Vec<Vec<Setting>>,
    /// Those that it has applied to the node's interface; empty if it leaves that alone.
    pub of_node_interface: Vec<Setting>,
}

pub fn networkd(facts: &Facts) -> Fact<Option<Networkd>> {
    if !facts.units()?.is("systemd-networkd.service", Unit::is_in_use) {
        return Ok(None);
    }
    let index = facts
        .node_interface()?
        .and_then(|name| nix::net::if_::if_nametoindex(name.as_str()).ok())
        .unwrap_or(0);
    let state =
        systemd::environment_file(&files::text(&format!("/run/systemd/netif/links/{index}"))?.unwrap_or_default());
    let applied = systemd::last(&state, "", "NETWORK_FILE").and_then(|file| file.value.rsplit('/').next());
    let version = answers::ask("systemctl", &["--version"], &[])?;
    let mut networkd = Networkd {
        version: version
            .split_whitespace()
            .nth(1)
            .and_then(|number| number.parse().ok())
            .unwrap_or(0),
        global: files::with_drop_ins("systemd/networkd.conf")?
            .iter()
            .flat_map(systemd::settings)
            .collect(),
        ..Networkd::default()
    };
    for file in files::merged(&files::search_path("systemd/network"), ".network")? {
        let parts = files::with_drop_ins(&format!("systemd/network/{}", file.name()))?;
        let settings: Vec<_> = parts.iter().flat_map(systemd::settings).collect();
        if applied == Some(file.name()) {
            networkd.of_node_interface = settings.clone();
        }
        networkd.networks.push(settings);
    }
    Ok(Some(networkd))
}

/// NetworkManager's settings, where it is in use; the later one counts.
pub fn network_manager(facts: &Facts) -> Fact<Option<Vec<Setting>>> {
    if !facts.units()?.is("NetworkManager.service", Unit::is_in_use) {
        return Ok(None);
    }
    let mut configs: Vec<_> = files::text("/etc/NetworkManager/NetworkManager.conf")?
        .into_iter()
        .collect();
    configs.extend(files::merged(&files::search_path("NetworkManager/conf.d"), ".conf")?);
    configs.sort_by_key(|file| file.path.starts_with("/etc"));
    Ok(Some(configs.iter().flat_map(systemd::settings).collect()))
}
