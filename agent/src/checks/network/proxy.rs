//! Checks that NO_PROXY covers the cluster wherever HTTPS_PROXY is set.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::net::{Endpoint, Host};

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::facts::proxy::{ProxiedProgram, Proxy};

pub const CHECK: Check = Check {
    id: "network.proxy",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Wherever an HTTPS proxy is set, NO_PROXY covers the cluster's addresses",
    why: "A program that has HTTPS_PROXY set sends even the cluster's own traffic to the proxy, unless NO_PROXY \
          excludes it. The kubelet must exclude the API endpoint. The container runtime must exclude the service \
          subnet, because CNI plugins inherit its environment, and Calico's plugin reaches the API server through \
          that subnet. The shell that runs kubeadm must exclude the API endpoint. On a control plane it must also \
          exclude the node's addresses and the pod and service subnets, because kubeadm copies its proxy settings \
          into the control plane's pods. This check never shows the proxy's URL, which may contain a password.",
    fix: "Add what the finding names to NO_PROXY, in the place that sets the proxy, and restart that service.",
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate,
};

/// A part of the cluster that must be reached without the proxy.
enum Destination<'a> {
    Endpoint(&'a Endpoint),
    Network(IpNet),
}

/// Formats the destination as an entry of NO_PROXY.
impl fmt::Display for Destination<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Endpoint(endpoint) => endpoint.host.fmt(formatter),
            Self::Network(network) => network.fmt(formatter),
        }
    }
}

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let proxies = facts.proxies()?;
    if proxies.is_empty() {
        return Ok(Verdict::pass("no proxy is set"));
    }

    let mut problems = Vec::new();
    for proxy in proxies {
        // The agent's own environment matters only because kubeadm inherits it, and kubeadm is done once the node has
        // joined.
        if proxy.program == ProxiedProgram::Kubeadm && facts.expected.has_joined() {
            continue;
        }
        problems.extend(check_proxy(&facts.expected, proxy));
    }
    Ok(Verdict::pass("the cluster's known addresses are excluded from each proxy").or_worst_of(problems))
}

fn check_proxy(expected: &ExpectedState, proxy: &Proxy) -> Option<Verdict> {
    let missing = missing_exclusions(expected, proxy).join(",");
    if missing.is_empty() {
        return None;
    }

    // CNI plugins inherit the runtime's environment, and Calico's plugin must reach the API server.
    let (program, is_failure) = match proxy.program {
        ProxiedProgram::Kubelet => ("the kubelet", true),
        ProxiedProgram::Runtime => (
            "the container runtime",
            expected.cni.is_some_and(|cni| cni.name.is_calico()),
        ),
        ProxiedProgram::Kubeadm => ("kubeadm", false),
    };
    let summary = format!("{program} would send traffic for {missing} to a proxy");
    let line_to_edit = proxy.no_proxy_set_at.as_ref().unwrap_or(&proxy.set_at);
    let advice = format!("Add {missing} to NO_PROXY in {}.", line_to_edit.path);
    let no_proxy_evidence = match &proxy.no_proxy_set_at {
        Some(line) => format!("{line} sets NO_PROXY without it"),
        None => "NO_PROXY is not set".to_owned(),
    };
    let verdict = Verdict::fail_or_warn(is_failure, summary, advice)
        .with_evidence(format!("{} sets HTTPS_PROXY", proxy.set_at))
        .with_evidence(no_proxy_evidence);
    Some(verdict)
}

/// What has to be added to the NO_PROXY that goes with `proxy`.
fn missing_exclusions(expected: &ExpectedState, proxy: &Proxy) -> Vec<String> {
    let no_proxy = proxy.no_proxy.to_lowercase();
    let entries: Vec<_> = no_proxy.split(',').map(str::trim).collect();

    let mut missing = Vec::new();
    for destination in direct_destinations(expected, proxy) {
        if !entries.iter().any(|entry| covers(entry, &destination)) {
            missing.push(destination.to_string());
        }
    }

    // A worker without a bundle does not know the service subnet. But a list with no subnet at all cannot cover it.
    let may_cover_a_subnet = entries.iter().any(|entry| *entry == "*" || entry.contains('/'));
    if proxy.program == ProxiedProgram::Runtime && expected.service_subnets.is_empty() && !may_cover_a_subnet {
        missing.push("the service subnet".to_owned());
    }
    missing
}

/// The destinations that the program which uses `proxy` must reach directly.
fn direct_destinations<'a>(expected: &'a ExpectedState, proxy: &Proxy) -> Vec<Destination<'a>> {
    let mut destinations = Vec::new();
    if matches!(proxy.program, ProxiedProgram::Kubelet | ProxiedProgram::Kubeadm)
        && let Some(endpoint) = &expected.endpoint
        && !endpoint.is_loopback()
    {
        destinations.push(Destination::Endpoint(endpoint));
    }

    let mut networks = Vec::new();
    if proxy.program == ProxiedProgram::Runtime {
        networks.extend(&expected.service_subnets);
    }
    // kubeadm copies its environment into the control plane's pods.
    if proxy.program == ProxiedProgram::Kubeadm && expected.is_control_plane() {
        networks.extend(expected.addresses.iter().copied().map(IpNet::from));
        networks.extend(&expected.pod_subnets);
        networks.extend(&expected.service_subnets);
    }
    destinations.extend(networks.into_iter().map(Destination::Network));
    destinations
}

/// Whether one entry of NO_PROXY covers `destination`, by Go's rules. Go has no wildcards in addresses, such as `10.*`.
fn covers(entry: &str, destination: &Destination<'_>) -> bool {
    if entry == "*" {
        return true;
    }
    match destination {
        Destination::Network(subnet) => parse_network(entry).is_some_and(|network| network.contains(subnet)),
        Destination::Endpoint(endpoint) => covers_endpoint(entry, endpoint),
    }
}

fn covers_endpoint(entry: &str, endpoint: &Endpoint) -> bool {
    let entry_host = entry.strip_suffix(&format!(":{}", endpoint.port)).unwrap_or(entry);
    match &endpoint.host {
        Host::Address(address) => {
            parse_network(entry).is_some_and(|network| network.contains(address))
                || entry_host.trim_matches(['[', ']']).parse() == Ok(*address)
        }
        Host::Name(name) => covers_name(entry_host, name.as_str()),
    }
}

/// Whether a NO_PROXY entry covers a DNS name. `example` covers that name and its subdomains. `.example` and
/// `*.example` cover only the subdomains.
fn covers_name(entry: &str, name: &str) -> bool {
    match entry.strip_prefix("*.").or(entry.strip_prefix('.')) {
        Some(domain) => name.ends_with(&format!(".{domain}")),
        None => name == entry || name.ends_with(&format!(".{entry}")),
    }
}

/// Parses a subnet, or a single address.
fn parse_network(entry: &str) -> Option<IpNet> {
    if let Ok(subnet) = entry.parse() {
        return Some(subnet);
    }
    entry.parse::<IpAddr>().ok().map(IpNet::from)
}

#[cfg(test)]
mod tests {
    use joinwright_model::systemd::parse_environment_file;

    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::proxy::find_proxy;

    fn check_with_variables(expected: ExpectedState, program: ProxiedProgram, variables: &str) -> FactResult<Verdict> {
        let file = TextFile::new("proxy.conf", variables);
        let proxy = find_proxy(program, &parse_environment_file(&file)).unwrap();
        evaluate(&given!(expected; proxies = vec![proxy]))
    }

    /// Evaluates the check with this NO_PROXY, and asserts that the result does not show the proxy's password.
    fn check_with_no_proxy(cni: &str, program: ProxiedProgram, no_proxy: &str) -> FactResult<Verdict> {
        let variables = format!("https_proxy=http://me:hunter2@proxy:3128\nNO_PROXY={no_proxy}");
        let result = check_with_variables(worker_with_cni(cni), program, &variables);
        assert!(!format!("{result:?}").contains("hunter2"));
        result
    }

    #[test]
    fn the_runtime_must_exclude_the_whole_service_subnet() {
        let check = |cni, no_proxy| check_with_no_proxy(cni, ProxiedProgram::Runtime, no_proxy);
        assert_verdict(check("calico", "localhost, 10.0.0.0/8"), Pass, "excluded");
        for partial in ["10.96.0.0/16", "10.*", "10.96.0.1"] {
            assert_verdict(check("calico", partial), Fail, "proxy.conf:2 sets NO_PROXY without it");
        }
        assert_verdict(check("flannel", ""), Warn, "Add 10.96.0.0/12 to NO_PROXY in proxy.conf");
    }

    #[test]
    fn a_list_without_subnets_fails_even_if_the_service_subnet_is_unknown() {
        let expected = ExpectedState {
            service_subnets: vec![],
            ..worker_with_cni("calico")
        };
        let result = check_with_variables(expected, ProxiedProgram::Runtime, "HTTPS_PROXY=p");
        assert_verdict(result, Fail, "traffic for the service subnet");
    }

    #[test]
    fn names_match_as_in_go() {
        let check = |no_proxy| check_with_no_proxy("flannel", ProxiedProgram::Kubelet, no_proxy);
        for entry in [
            "*",
            "API.example",
            "example",
            ".example",
            "*.example",
            "api.example:6443",
        ] {
            assert_verdict(check(entry), Pass, "");
        }
        for entry in ["ample", ".api.example", "api.example:443"] {
            assert_verdict(check(entry), Fail, "traffic for api.example");
        }
    }
}
