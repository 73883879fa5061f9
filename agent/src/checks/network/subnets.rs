//! Checks that the pod and service subnets do not overlap the host's networks, routes or name servers.

use ipnet::IpNet;
use joinwright_model::net::subnets_overlap;

use crate::checks::prelude::*;
use crate::host::network::cni_links::is_cni_link;

pub const CHECK: Check = Check {
    id: "network.subnets",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "The pod and service subnets overlap nothing that the host uses",
    why: "The CNI and kube-proxy take over both subnets. Anything else that has an address in them, such as a name \
          server, a VPN or Docker's bridge, becomes unreachable from the node or from its pods.",
    fix: "Choose other subnets before the cluster is initialised, or give whatever overlaps them other addresses.",
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let pod_subnets = &facts.expected.pod_subnets;
    let service_subnets = &facts.expected.service_subnets;
    if pod_subnets.is_empty() && service_subnets.is_empty() {
        return Ok(Verdict::skip("the cluster's subnets are not known on this host"));
    }

    let mut problems = Vec::new();
    for subnet in pod_subnets {
        problems.extend(find_overlaps(facts, "pod subnet", *subnet)?);
    }
    for subnet in service_subnets {
        problems.extend(find_overlaps(facts, "service subnet", *subnet)?);
    }
    let subnets = join(pod_subnets.iter().chain(service_subnets), " or ");
    Ok(Verdict::pass(format!("nothing on this host overlaps {subnets}")).or_worst_of(problems))
}

/// Finds everything on this host that overlaps `subnet`, which the messages call `label`.
fn find_overlaps(facts: &Facts, label: &str, subnet: IpNet) -> FactResult<Vec<Verdict>> {
    let links = facts.links()?;
    let has_joined = facts.expected.has_joined();
    let summary = |object: &str| format!("the {label} {subnet} overlaps {object} of this host");
    let mut problems = Vec::new();

    let mut reported_networks = Vec::new();
    for address in &links.addresses {
        let network = address.net.trunc();
        if !belongs_to_cni(&address.interface) && subnets_overlap(network, subnet) {
            let evidence = format!("{} has {}", address.interface, address.net);
            problems.push(Verdict::fail(summary("a network"), CHECK.fix).with_evidence(evidence));
            reported_networks.push(network);
        }
    }

    // After the join, the CNI's routes cannot be distinguished from others.
    if !has_joined {
        for route in &links.routes {
            // VPNs replace the default route with two /1 routes.
            let is_default_route = route.destination.prefix_len() <= 1;
            if is_default_route || belongs_to_cni(&route.interface) || reported_networks.contains(&route.destination) {
                continue;
            }
            if subnets_overlap(route.destination, subnet) {
                // A route that is wider than the subnet only warns, since the rest of its range stays reachable.
                let verdict = Verdict::fail_or_warn(subnet.contains(&route.destination), summary("a route"), CHECK.fix);
                problems.push(verdict.with_evidence(format!("there is a route to {route}")));
            }
        }
    }

    for server in facts.name_servers()? {
        if subnet.contains(&server.address) {
            // A host that has joined may use the cluster's DNS on purpose.
            let verdict = Verdict::fail_or_warn(!has_joined, summary("a name server"), CHECK.fix);
            problems.push(verdict.with_evidence(format!("{} names {}", server.location, server.address)));
        }
    }
    Ok(problems)
}

/// Whether the CNI uses this interface. tunl0 is the kernel's IP-in-IP interface, on which Calico puts an address.
fn belongs_to_cni(interface: &str) -> bool {
    is_cni_link(interface) || interface == "tunl0"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::dns::parse_name_servers;
    use crate::facts::expected::ExpectedState;

    fn check_with(
        expected: ExpectedState,
        addresses: &[&str],
        routes: &[&str],
        resolv_conf: &str,
    ) -> FactResult<Verdict> {
        let interfaces = links(addresses, routes);
        let servers = parse_name_servers(&TextFile::new("resolv.conf", resolv_conf));
        evaluate(&given!(expected; links = interfaces, name_servers = servers))
    }

    #[test]
    fn an_overlapping_network_fails() {
        let check = |address| check_with(worker(), &[address], &[], "");
        assert_verdict(check("docker0 10.244.9.1/24"), Fail, "docker0 has 10.244.9.1/24");
        assert_verdict(check("eth1 10.0.0.5/8"), Fail, "service subnet 10.96.0.0/12");
    }

    #[test]
    fn a_route_inside_a_subnet_fails_and_a_wider_route_warns() {
        let check = |route| check_with(worker(), &[], &[route], "");
        assert_verdict(check("tun0 10.244.8.0/22"), Fail, "route to 10.244.8.0/22 on tun0");
        assert_verdict(check("eth0 10.0.0.0/8 192.0.2.1"), Warn, "10.0.0.0/8 via 192.0.2.1");
    }

    #[test]
    fn a_name_server_inside_a_subnet_fails() {
        let result = check_with(worker(), &[], &["tun0 0.0.0.0/1"], "nameserver 10.100.0.2");
        assert_verdict(result, Fail, "resolv.conf:1 names 10.100.0.2");
    }

    #[test]
    fn the_cnis_addresses_and_routes_pass_after_the_join() {
        let routes = ["eth0 10.244.2.0/24 192.0.2.9"];
        let result = check_with(joined(worker()), &["cni0 10.244.1.1/24"], &routes, "");
        assert_verdict(result, Pass, "");
    }
}
