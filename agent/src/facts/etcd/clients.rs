//! Finds the lists of etcd endpoints that the API server and Calico use on this host.

use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::CALICO_ENV;
use joinwright_model::systemd::{self, last_variable, parse_environment_file};
use joinwright_model::text_file::{FileLocation, LocatedText};
use serde_json::Value as Json;

use crate::etcd::parse_urls;
use crate::facts::{FactResult, Facts};
use crate::host::files;
use crate::host::network::cni_files;
use crate::kube::kubeadm::read_static_pod;

/// A program that connects to etcd, and the endpoints that it is configured with.
pub struct EtcdClient {
    /// The program's name, for messages.
    pub name: &'static str,
    /// The file and line that list the endpoints.
    pub location: FileLocation,
    pub urls: Vec<EtcdUrl>,
}

impl EtcdClient {
    fn new(name: &'static str, location: FileLocation, comma_separated_urls: &str) -> Self {
        Self {
            name,
            location,
            urls: parse_urls(comma_separated_urls.split(',')),
        }
    }
}

/// Finds every etcd client that is configured on this host.
pub fn find_clients(facts: &Facts) -> FactResult<Vec<EtcdClient>> {
    let mut found = Vec::new();

    if let Some(pod) = read_static_pod("kube-apiserver")? {
        found.extend(api_server_client(&pod.command));
    }
    if let Some(unit) = facts.units()?.get("kube-apiserver.service")
        && unit.is_active_or_enabled()
    {
        let command = systemd::service_command(&unit.settings()?, &unit.environment()?);
        found.extend(api_server_client(&command));
    }

    found.extend(calico_node_client()?);
    found.extend(calico_plugin_clients()?);
    Ok(found)
}

/// Reads `--etcd-servers` from an API server's command line.
fn api_server_client(command: &[LocatedText]) -> Option<EtcdClient> {
    let (urls, argument) = systemd::find_flag(command, "etcd-servers")?;
    Some(EtcdClient::new("the API server", argument.location.clone(), urls))
}

/// Reads `ETCD_ENDPOINTS` from Calico's environment file.
fn calico_node_client() -> FactResult<Option<EtcdClient>> {
    let variables = parse_environment_file(&files::read_text(CALICO_ENV)?.unwrap_or_default());
    let endpoints = last_variable(&variables, "ETCD_ENDPOINTS").filter(|variable| !variable.value.is_empty());
    Ok(endpoints.map(|variable| EtcdClient::new("Calico", variable.location.clone(), &variable.value)))
}

/// Reads `etcd_endpoints` from the CNI config, which is either a list of plugins or a single plugin.
fn calico_plugin_clients() -> FactResult<Vec<EtcdClient>> {
    let Some(file) = cni_files::read_active_config()? else {
        return Ok(Vec::new());
    };
    let config: Json = serde_json::from_str(&file.text).unwrap_or_default();
    let listed_plugins = config["plugins"].as_array().map(Vec::as_slice).unwrap_or_default();

    let mut found = Vec::new();
    for plugin in listed_plugins.iter().chain([&config]) {
        if let Some(urls) = plugin["etcd_endpoints"].as_str()
            && !urls.is_empty()
        {
            found.push(EtcdClient::new(
                "Calico's CNI plugin",
                file.location_of_text("etcd_endpoints"),
                urls,
            ));
        }
    }
    Ok(found)
}
