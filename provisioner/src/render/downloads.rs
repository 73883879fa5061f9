//! Renders the settings with which a host downloads packages and images: the proxy and the registry mirrors.

use std::collections::BTreeSet;

use anyhow::Result;
use ipnet::IpNet;
use joinwright_model::packages::RepositoryTrust;
use joinwright_model::plan::Plan;
use joinwright_model::url::Url;
use joinwright_model::{join, paths};
use serde_json::json;

use super::bundle::BundleFiles;
use super::templates::Templates;
use crate::config::Cluster;

/// Adds the proxy's environment file and, on a Kubernetes node, containerd's settings for the proxy and the mirrors.
pub(super) fn render(plan: &Plan, cluster: &Cluster, templates: &Templates, files: &mut BundleFiles) -> Result<()> {
    let variables = proxy_variables(plan, cluster);
    let has_proxy = !variables.is_empty();
    if has_proxy {
        let environment = templates.render("proxy.env", &json!({"variables": variables}))?;
        files.add_private_config(paths::PROXY_ENV, environment)?;
    }
    if !plan.node.roles.runs_kubelet() {
        return Ok(());
    }

    if has_proxy {
        let drop_in = templates.render("proxy.conf", &json!({"file": paths::PROXY_ENV}))?;
        files.add_config(paths::PROXY_DROP_IN, drop_in)?;
    }
    for (registry, urls) in &cluster.registry_mirrors {
        // containerd appends /v2 to a mirror's URL, unless it is told that the URL is already the root of the
        // registry's API.
        let mirrors: Vec<_> = urls
            .iter()
            .map(|url| json!({"url": url, "is_api_root": url.path().starts_with("/v2/")}))
            .collect();
        let hosts_toml = templates.render("hosts.toml", &json!({"mirrors": mirrors}))?;
        files.add_config(
            &format!("{}/{registry}/hosts.toml", paths::REGISTRY_MIRRORS),
            hosts_toml,
        )?;
    }
    Ok(())
}

/// The names and values of the proxy's environment variables. Empty if the cluster has no proxy.
///
/// Each variable is set in both upper and lower case, because programs differ in which spelling they read.
pub fn proxy_variables(plan: &Plan, cluster: &Cluster) -> Vec<(String, String)> {
    let Some(proxy) = &cluster.proxy else {
        return Vec::new();
    };
    let mut variables = Vec::new();
    let mut add = |name: &str, value: &str| {
        variables.push((name.to_uppercase(), value.to_owned()));
        variables.push((name.to_owned(), value.to_owned()));
    };
    if let Some(url) = &proxy.http {
        add("http_proxy", url);
    }
    if let Some(url) = &proxy.https {
        add("https_proxy", url);
    }
    add("no_proxy", &no_proxy(plan, cluster, &proxy.no_proxy));
    variables
}

/// The value of `no_proxy`: the cluster's own names and subnets, and the exclusions from the cluster file.
fn no_proxy(plan: &Plan, cluster: &Cluster, exclusions: &[String]) -> String {
    let network = &plan.network;
    let mut entries: Vec<String> = ["localhost", "127.0.0.1", "::1", ".svc"].map(str::to_owned).into();
    entries.push(format!(".{}", cluster.dns_domain()));
    entries.push(plan.kubernetes.endpoint.host.to_string());
    entries.extend(plan.kubernetes.virtual_ip.map(|address| address.to_string()));
    entries.extend(network.pod_subnets.iter().map(|subnet| subnet.to_string()));
    entries.extend(network.service_subnets.iter().map(|subnet| subnet.to_string()));
    entries.extend(network.node_subnets.iter().map(|subnet| subnet.to_string()));
    entries.extend_from_slice(exclusions);

    // apt, wget and older releases of curl ignore subnets in `no_proxy`, so each download server inside those subnets
    // is also listed by its own address.
    let subnets: Vec<IpNet> = entries.iter().filter_map(|entry| entry.parse().ok()).collect();
    for address in download_urls(cluster).into_iter().filter_map(Url::address) {
        if subnets.iter().any(|subnet| subnet.contains(&address)) {
            entries.push(address.to_string());
        }
    }

    let mut seen = BTreeSet::new();
    join(entries.iter().filter(|entry| seen.insert(*entry)), ",")
}

/// The URLs from which a host downloads packages, their signing keys, the agent and its bundle.
fn download_urls(cluster: &Cluster) -> Vec<&Url> {
    let mut urls = Vec::new();
    if let Some(packages) = &cluster.packages {
        urls.extend(packages.repositories.iter().map(|repository| &repository.url));
        for repository in &packages.repositories {
            if let RepositoryTrust::KeyAt(key_url) = &repository.trust {
                urls.push(key_url);
            }
        }
    }
    urls.extend(cluster.agent_sources.iter().map(|source| &source.url));
    if let Some(cloud_init) = &cluster.cloud_init
        && let Some(bundle_url) = &cloud_init.bundle_url
    {
        urls.push(bundle_url);
    }
    urls
}
