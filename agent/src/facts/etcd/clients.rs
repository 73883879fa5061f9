//! The lists of etcd's endpoints that programs on this host have.

use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::CALICO_ENV;
use joinwright_model::systemd::{self, environment_file, last};
use joinwright_model::text_file::{Located, Place};

use crate::etcd::parse_urls;
use crate::facts::{Fact, Facts};
use crate::host::files;
use crate::kube::kubeadm::static_pod;

pub struct Client {
    pub name: &'static str,
    pub place: Place,
    pub urls: Vec<EtcdUrl>,
}

fn client(name: &'static str, place: Place, list: &str) -> Client {
    Client {
        name,
        place,
        urls: parse_urls(list.split(',')),
    }
}

fn api_server(command: &[Located]) -> Option<Client> {
    systemd::flag(command, "etcd-servers").map(|(list, word)| client("the API server", word.place.clone(), list))
}

pub fn clients(facts: &Facts) -> Fact<Vec<Client>> {
    let mut found = Vec::from_iter(static_pod("kube-apiserver")?.and_then(|pod| api_server(&pod.command)));
    if let Some(unit) = facts
        .units()?
        .get("kube-apiserver.service")
        .filter(|unit| unit.is_in_use())
    {
        found.extend(api_server(&systemd::command(&unit.settings()?, &unit.environment()?)));
    }
    let variables = environment_file(&files::text(CALICO_ENV)?.unwrap_or_default());
    let endpoints = last(&variables, "", "ETCD_ENDPOINTS").filter(|variable| !variable.value.is_empty());
    found.extend(endpoints.map(|variable| client("Calico", variable.place.clone(), &variable.value)));
    if let Some(file) = crate::host::network::cni::config()? {
        let config: serde_json::Value = serde_json::from_str(&file.text).unwrap_or_default();
        let plugins = config["plugins"].as_array().into_iter().flatten().chain([&config]);
        let lists = plugins.filter_map(|plugin| plugin["etcd_endpoints"].as_str().filter(|list| !list.is_empty()));
        found.extend(lists.map(|list| client("Calico's CNI plugin", file.place_of("etcd_endpoints"), list)));
    }
    Ok(found)
}
