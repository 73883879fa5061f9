//! Finds the lists of etcd endpoints that the API server and Calico use on this host.

use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::CALICO_ENV;
use joinwright_model::systemd::{self, environment_file, last};
use joinwright_model::text_file::{Located, Place};
use serde_json::Value as Json;

use crate::etcd::parse_urls;
use crate::facts::{Fact, Facts};
use crate::host::files;
use crate::host::network::cni;
use crate::kube::kubeadm::static_pod;

/// A program that connects to etcd, and the endpoints that it is configured with.
//@rename EtcdClient
pub struct Client {
    /// The program's name, for messages.
    pub name: &'static str,
    /// The file and line that list the endpoints.
    pub place: Place,
    pub urls: Vec<EtcdUrl>,
}

impl Client {
    fn new(name: &'static str, place: Place, comma_separated_urls: &str) -> Self {
        Self {
            name,
            place,
            urls: parse_urls(comma_separated_urls.split(',')),
        }
    }
}

/// Finds every etcd client that is configured on this host.
//@rename find_clients
pub fn clients(facts: &Facts) -> Fact<Vec<Client>> {
    let mut found = Vec::new();

    if let Some(pod) = static_pod("kube-apiserver")? {
        found.extend(api_server_client(&pod.command));
    }
    if let Some(unit) = facts.units()?.get("kube-apiserver.service")
        && unit.is_in_use()
    {
        let command = systemd::command(&unit.settings()?, &unit.environment()?);
        found.extend(api_server_client(&command));
    }

    found.extend(calico_node_client()?);
    found.extend(calico_plugin_clients()?);
    Ok(found)
}

/// Reads `--etcd-servers` from an API server's command line.
fn api_server_client(command: &[Located]) -> Option<Client> {
    let (urls, argument) = systemd::flag(command, "etcd-servers")?;
    Some(Client::new("the API server", argument.place.clone(), urls))
}

/// Reads `ETCD_ENDPOINTS` from Calico's environment file.
fn calico_node_client() -> Fact<Option<Client>> {
    let variables = environment_file(&files::text(CALICO_ENV)?.unwrap_or_default());
    let endpoints = last(&variables, "", "ETCD_ENDPOINTS").filter(|variable| !variable.value.is_empty());
    Ok(endpoints.map(|variable| Client::new("Calico", variable.place.clone(), &variable.value)))
}

/// Reads `etcd_endpoints` from the CNI config, which is either a list of plugins or a single plugin.
fn calico_plugin_clients() -> Fact<Vec<Client>> {
    let Some(file) = cni::config()? else {
        return Ok(Vec::new());
    };
    let config: Json = serde_json::from_str(&file.text).unwrap_or_default();
    let listed_plugins = config["plugins"].as_array().map(Vec::as_slice).unwrap_or_default();

    let mut found = Vec::new();
    for plugin in listed_plugins.iter().chain([&config]) {
        if let Some(urls) = plugin["etcd_endpoints"].as_str()
            && !urls.is_empty()
        {
            found.push(Client::new(
                "Calico's CNI plugin",
                file.place_of("etcd_endpoints"),
                urls,
            ));
        }
    }
    Ok(found)
}
