use ipnet::IpNet;
use joinwright_model::net::overlap;

use crate::checks::prelude::*;
use crate::host::network::cni_links::is_cni_link;

pub const CHECK: Check = Check {
    id: "network.subnets",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The pod and service subnets overlap nothing that the host uses",
    why: "The CNI and kube-proxy take over both subnets. Whatever else lives in them, such as a name server, a VPN or \
          Docker's bridge, becomes unreachable from the node or from its pods.",
    fix: "Choose other subnets before the cluster is founded, or move what overlaps.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn overlaps(facts: &Facts, kind: &str, subnet: IpNet) -> Fact<Vec<Verdict>> {
    let (links, joined) = (facts.links()?, facts.expected.has_joined());
    let problem = |fails, what: &str, evidence: String| {
        Verdict::fail_or_warn(fails, format!("the {kind} subnet {subnet} overlaps {what}"), CHECK.fix).because(evidence)
    };
    let is_ours = |interface: &str| is_cni_link(interface) || interface == "tunl0";
    let addresses: Vec<_> = links
        .addresses
        .iter()
        .filter(|own| !is_ours(&own.interface) && overlap(own.net.trunc(), subnet))
        .collect();
    let mut problems: Vec<_> = addresses
        .iter()
        .map(|own| {
            problem(
                true,
                "a network of this host",
                format!("{} has {}", own.interface, own.net),
            )
        })
        .collect();
    // A VPN's two /1 routes are a default route by another name.
    for route in links
        .routes
        .iter()
        .filter(|route| route.to.prefix_len() > 1 && overlap(route.to, subnet))
    {
        let inside = subnet.contains(&route.to);
        // After the join, the CNI's own routes look like any other.
        let explained = is_ours(&route.interface) || joined || addresses.iter().any(|own| own.net.trunc() == route.to);
        if !explained {
            problems.push(problem(
                inside,
                "a route of this host",
                format!("there is a route to {route}"),
            ));
        }
    }
    for server in facts
        .name_servers()?
        .iter()
        .filter(|server| subnet.contains(&server.address))
    {
        // A joined host may use the cluster's own DNS on purpose.
        problems.push(problem(
            !joined,
            "a name server of this host",
            format!("{} names {}", server.place, server.address),
        ));
    }
    Ok(problems)
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (pods, services) = (&facts.expected.pod_subnets, &facts.expected.service_subnets);
    if pods.is_empty() && services.is_empty() {
        return Ok(Verdict::skip("the cluster's subnets are not known on this host"));
    }
    let subnets = pods
        .iter()
        .map(|subnet| ("pod", *subnet))
        .chain(services.iter().map(|subnet| ("service", *subnet)));
    let problems: Vec<_> = subnets
        .map(|(kind, subnet)| overlaps(facts, kind, subnet))
        .collect::<Fact<_>>()?;
    Ok(Verdict::pass(format!(
        "nothing on this host overlaps {}",
        join(pods.iter().chain(services), " or ")
    ))
    .unless(problems.concat()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::network::name_servers_in;

    #[test]
    fn each_kind_of_overlap_is_named() {
        let with = |expected, addresses, routes, resolv_conf| {
            let servers = name_servers_in(&TextFile::new("resolv.conf", resolv_conf));
            judge(&given!(expected; links = links(addresses, routes), name_servers = servers))
        };
        says(
            with(worker(), &["docker0 10.244.9.1/24"], &[], ""),
            Fail,
            "docker0 has 10.244.9.1/24",
        );
        says(
            with(worker(), &["eth1 10.0.0.5/8"], &[], ""),
            Fail,
            "service subnet 10.96.0.0/12",
        );
        says(
            with(worker(), &[], &["tun0 10.244.8.0/22"], ""),
            Fail,
            "route to 10.244.8.0/22 on tun0",
        );
        says(
            with(worker(), &[], &["eth0 10.0.0.0/8 192.0.2.1"], ""),
            Warn,
            "10.0.0.0/8 via 192.0.2.1",
        );
        says(
            with(worker(), &[], &["tun0 0.0.0.0/1"], "nameserver 10.100.0.2"),
            Fail,
            "resolv.conf:1 names 10.100.0.2",
        );
        says(
            with(
                joined(worker()),
                &["cni0 10.244.1.1/24"],
                &["eth0 10.244.2.0/24 192.0.2.9"],
                "",
            ),
            Pass,
            "",
        );
    }
}
