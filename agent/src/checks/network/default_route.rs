//! Checks that the host has a route that covers the addresses of Services.

use joinwright_model::net::{Family, HasFamily};

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::host::network::links::{Links, Route};

pub const CHECK: Check = Check {
    id: "network.default-route",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "There is a default route, or a route for the service subnet",
    why: "The kernel looks for a route before kube-proxy's rules translate a Service's address. Without a route, the \
          CNI's pods cannot reach the API server through its Service, even on a network that needs no gateway.",
    fix: "Add a default route, or a route for the service subnet. Its gateway need not exist.",
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let links = facts.links()?;
    let mut routes = Vec::new();
    let mut problems = Vec::new();
    for (index, family) in facts.expected.ip_families().into_iter().enumerate() {
        match find_route_to_services(&facts.expected, links, family) {
            Some(route) => routes.push(route),
            None => {
                // The API server's Service has an address only in the cluster's first IP family.
                let is_failure = index == 0;
                let summary = format!("there is no {family} default route");
                problems.push(Verdict::fail_or_warn(is_failure, summary, CHECK.fix));
            }
        }
    }
    Ok(Verdict::pass(join(routes, ", and ")).or_worst_of(problems))
}

/// Finds the default route of `family`, or else a route that covers its service subnet.
fn find_route_to_services<'a>(expected: &ExpectedState, links: &'a Links, family: Family) -> Option<&'a Route> {
    if let Some(route) = links
        .default_routes()
        .find(|route| route.destination.family() == family)
    {
        return Some(route);
    }
    let service_subnet = expected
        .service_subnets
        .iter()
        .find(|subnet| subnet.family() == family)?;
    links
        .routes
        .iter()
        .find(|route| !route.discards_packets && route.destination.contains(service_subnet))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    fn check_with_route(route: &str) -> FactResult<Verdict> {
        let no_addresses = &[];
        let interfaces = links(no_addresses, &[route]);
        evaluate(&given!(worker(); links = interfaces))
    }

    #[test]
    fn a_route_for_the_service_subnet_is_enough() {
        assert_verdict(check_with_route("eth0 10.96.0.0/12"), Pass, "10.96.0.0/12 on eth0");
    }

    #[test]
    fn a_default_route_of_the_other_family_is_not_enough() {
        assert_verdict(check_with_route("eth0 ::/0 fe80::1"), Fail, "no IPv4 default route");
    }
}
