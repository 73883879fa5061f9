use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::net::{Endpoint, Host};

use crate::checks::prelude::*;
use crate::facts::network::{Proxy, ProxyUser};

pub const CHECK: Check = Check {
    id: "network.proxy",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Wherever a proxy is set, the cluster is excluded from it",
    why: "The kubelet would ask the proxy for the API endpoint. CNI plugins inherit the runtime's environment, and Calico's \
          calls the API server through the service subnet. kubeadm copies its own environment into the control plane's \
          pods. The proxy's URL is never shown, since it may hold a password.",
    fix: "Add what is named to NO_PROXY in the same place, and restart that service.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

enum Destination<'a> {
    Endpoint(&'a Endpoint),
    Network(IpNet),
}

/// As Go reads one entry of NO_PROXY. It knows no wildcards in addresses, such as `10.*`.
fn covers(entry: &str, destination: &Destination<'_>) -> bool {
    let network = entry
        .parse::<IpNet>()
        .ok()
        .or_else(|| entry.parse::<IpAddr>().ok().map(IpNet::from));
    let endpoint = match destination {
        _ if entry == "*" => return true,
        Destination::Network(wanted) => return network.is_some_and(|network| network.contains(wanted)),
        Destination::Endpoint(endpoint) => endpoint,
    };
    let host = entry.strip_suffix(&format!(":{}", endpoint.port)).unwrap_or(entry);
    match &endpoint.host {
        Host::Address(address) => {
            network.is_some_and(|network| network.contains(address))
                || host.trim_matches(['[', ']']).parse() == Ok(*address)
        }
        Host::Name(name) => match host.strip_prefix("*.").or(host.strip_prefix('.')) {
            Some(domain) => name.as_str().ends_with(&format!(".{domain}")),
            None => name.as_str() == host || name.as_str().ends_with(&format!(".{host}")),
        },
    }
}

fn problem(facts: &Facts, proxy: &Proxy) -> Option<Verdict> {
    let expected = &facts.expected;

    let endpoint = expected
        .endpoint
        .iter()
        .filter(|endpoint| !endpoint.is_loopback())
        .map(Destination::Endpoint);
    let services = expected.service_subnets.iter().copied().map(Destination::Network);
    let (who, fails, wanted): (_, _, Vec<_>) = match proxy.user {
        ProxyUser::Kubelet => ("the kubelet", true, endpoint.collect()),
        ProxyUser::Runtime => (
            "the container runtime",
            expected.cni.is_some_and(|cni| cni.name.is_calico()),
            services.collect(),
        ),
        ProxyUser::Environment => {
            let own = expected
                .addresses
                .iter()
                .copied()
                .map(IpNet::from)
                .chain(expected.pod_subnets.iter().copied());
            let inside = own
                .map(Destination::Network)
                .chain(services)
                .filter(|_| expected.is_control_plane());
            ("kubeadm", false, endpoint.chain(inside).collect())
        }
    };
    let entries = proxy.exclusions.to_lowercase();
    let missing = wanted
        .iter()
        .filter(|destination| !entries.split(',').any(|entry| covers(entry.trim(), destination)));
    let missing = missing.map(|destination| match destination {
        Destination::Endpoint(endpoint) => endpoint.host.to_string(),
        Destination::Network(network) => network.to_string(),
    });
    // A worker without a bundle does not know that subnet, but a list with no subnet at all cannot hold it.
    let lacks_any_subnet = proxy.user == ProxyUser::Runtime
        && expected.service_subnets.is_empty()
        && !entries
            .split(',')
            .any(|entry| entry.trim() == "*" || entry.contains('/'));
    let missing = missing.chain(lacks_any_subnet.then(|| "the service subnet".to_owned()));
    let missing = Some(join(missing, ",")).filter(|missing| !missing.is_empty())?;
    let exclusions = proxy
        .exclusions_at
        .as_ref()
        .map(|place| format!("{place} sets NO_PROXY without it"));
    let advice = format!(
        "Add {missing} to NO_PROXY in {}.",
        proxy.exclusions_at.as_ref().unwrap_or(&proxy.set_at).path
    );
    Some(
        Verdict::fail_or_warn(
            fails,
            format!("{who} would send traffic for {missing} to a proxy"),
            advice,
        )
        .because(format!("{} sets HTTPS_PROXY", proxy.set_at))
        .because(exclusions.unwrap_or("NO_PROXY is not set".into())),
    )
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let proxies = facts.proxies()?;
    // kubeadm has done its work by then.
    let relevant = proxies
        .iter()
        .filter(|proxy| proxy.user != ProxyUser::Environment || !facts.expected.has_joined());
    let summary = if proxies.is_empty() {
        "no proxy is set"
    } else {
        "what is known of the cluster is excluded from each proxy"
    };
    Ok(Verdict::pass(summary).unless(relevant.filter_map(|proxy| problem(facts, proxy))))
}

#[cfg(test)]
mod tests {
    use joinwright_model::systemd::environment_file;

    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::network::proxy_in;

    fn excluding(cni: &str, user: ProxyUser, entries: &str) -> Fact<Verdict> {
        let file = TextFile::new(
            "proxy.conf",
            format!("https_proxy=http://me:hunter2@proxy:3128\nNO_PROXY={entries}"),
        );
        let verdict =
            judge(&given!(with_cni(cni); proxies = proxy_in(user, &environment_file(&file)).into_iter().collect()));
        assert!(!format!("{verdict:?}").contains("hunter2"));
        verdict
    }

    #[test]
    fn the_runtime_must_exclude_all_of_the_service_subnet() {
        says(
            excluding("calico", ProxyUser::Runtime, "localhost, 10.0.0.0/8"),
            Pass,
            "excluded",
        );
        for partial in ["10.96.0.0/16", "10.*", "10.96.0.1"] {
            says(
                excluding("calico", ProxyUser::Runtime, partial),
                Fail,
                "proxy.conf:2 sets NO_PROXY without it",
            );
        }
        says(
            excluding("flannel", ProxyUser::Runtime, ""),
            Warn,
            "Add 10.96.0.0/12 to NO_PROXY in proxy.conf",
        );
    }

    #[test]
    fn an_unknown_service_subnet_is_not_in_a_list_without_subnets() {
        let host = crate::facts::expected::Expected {
            service_subnets: vec![],
            ..with_cni("calico")
        };
        let proxy = proxy_in(
            ProxyUser::Runtime,
            &environment_file(&TextFile::new("f", "HTTPS_PROXY=p")),
        );
        says(
            judge(&given!(host; proxies = proxy.into_iter().collect())),
            Fail,
            "traffic for the service subnet",
        );
    }

    #[test]
    fn names_match_as_in_go() {
        for entry in [
            "*",
            "API.example",
            "example",
            ".example",
            "*.example",
            "api.example:6443",
        ] {
            says(excluding("flannel", ProxyUser::Kubelet, entry), Pass, "");
        }
        for entry in ["ample", ".api.example", "api.example:443"] {
            says(
                excluding("flannel", ProxyUser::Kubelet, entry),
                Fail,
                "traffic for api.example",
            );
        }
    }
}
