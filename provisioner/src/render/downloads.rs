//! How a host reaches the outside: the proxy, and the registries' mirrors.

use std::collections::BTreeSet;

use anyhow::Result;
use ipnet::IpNet;
use joinwright_model::packages::Trust;
use joinwright_model::plan::Plan;
use joinwright_model::url::Url;
use joinwright_model::{join, paths};
use serde_json::json;

use super::{Files, Templates};
use crate::config::Cluster;

fn fetched_urls(cluster: &Cluster) -> impl Iterator<Item = &Url> {
    let repositories = cluster.packages.iter().flat_map(|it| &it.repositories);
    let keys = repositories.clone().filter_map(|it| {
        if let Trust::KeyAt(url) = &it.trust {
            Some(url)
        } else {
            None
        }
    });
    let bundles = cluster.cloud_init.iter().flat_map(|it| &it.bundle_url);
    repositories
        .map(|it| &it.url)
        .chain(keys)
        .chain(cluster.agent_sources.iter().map(|it| &it.url))
        .chain(bundles)
}

/// In both cases, since programs differ in which they read.
pub fn proxy_variables(plan: &Plan, cluster: &Cluster) -> Vec<(String, String)> {
    let Some(proxy) = &cluster.proxy else { return Vec::new() };
    let network = &plan.network;
    let domain = cluster
        .kubeadm
        .cluster
        .get("networking")
        .and_then(|it| it.get("dnsDomain")?.as_str());
    let mut direct: Vec<_> = ["localhost", "127.0.0.1", "::1", ".svc"].map(str::to_owned).into();
    direct.extend([
        format!(".{}", domain.unwrap_or("cluster.local")),
        plan.kubernetes.endpoint.host.to_string(),
    ]);
    let subnets = network.pod_subnets.iter().chain(network.service_subnets.iter());
    direct.extend(
        subnets
            .chain(network.node_subnets.iter().copied())
            .map(|subnet| subnet.to_string()),
    );
    direct.extend(proxy.exclusions.iter().cloned());
    // apt, wget and older curls know no subnets.
    let subnets: Vec<IpNet> = direct.iter().filter_map(|it| it.parse().ok()).collect();
    let servers = fetched_urls(cluster).filter_map(Url::address);
    direct.extend(
        servers
            .filter(|it| subnets.iter().any(|subnet| subnet.contains(it)))
            .map(|it| it.to_string()),
    );
    let mut seen = BTreeSet::new();
    let direct = join(direct.iter().filter(|it| seen.insert(*it)), ",");
    let variables = [
        ("http_proxy", &proxy.http),
        ("https_proxy", &proxy.https),
        ("no_proxy", &Some(direct)),
    ];
    let set = variables
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.clone()?)));
    set.flat_map(|(name, value)| [(name.to_uppercase(), value.clone()), (name.to_owned(), value)])
        .collect()
}

pub(super) fn render(plan: &Plan, cluster: &Cluster, templates: &Templates, files: &mut Files) -> Result<()> {
    let variables = proxy_variables(plan, cluster);
    if !variables.is_empty() {
        files.private_config(
            paths::PROXY,
            templates.render("proxy.env", &json!({"variables": variables}))?,
        )?;
    }
    if !plan.node.roles.runs_kubelet() {
        return Ok(());
    }
    if !variables.is_empty() {
        files.config(
            paths::PROXY_DROP_IN,
            templates.render("proxy.conf", &json!({"file": paths::PROXY}))?,
        )?;
    }
    for (registry, urls) in &cluster.registry_mirrors {
        // containerd adds /v2 at the end, unless it is told that the path has it.
        let mirrors = urls
            .iter()
            .map(|url| json!({"url": url, "is_api_root": url.path().starts_with("/v2/")}));
        let text = templates.render("hosts.toml", &json!({"mirrors": mirrors.collect::<Vec<_>>()}))?;
        files.config(&format!("{}/{registry}/hosts.toml", paths::REGISTRY_MIRRORS), text)?;
    }
    Ok(())
}
