use joinwright_model::net::HasFamily;

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "network.default-route",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "There is a default route",
    why: "The kernel looks for a route before kube-proxy's rules translate a Service's address. With none, the CNI's pods \
          cannot reach the API server through its Service, even on a network that needs no gateway.",
    fix: "Add a default route, or a route for the service subnet. Its gateway need not exist.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (expected, links) = (&facts.expected, facts.links()?);
    let (mut found, mut problems) = (Vec::new(), Vec::new());
    for (index, family) in expected.families().into_iter().enumerate() {
        let services = expected.service_subnets.iter().find(|subnet| subnet.family() == family);
        let for_services = || {
            links
                .routes
                .iter()
                .find(|route| !route.discards && services.is_some_and(|subnet| route.to.contains(subnet)))
        };
        match links
            .default_routes()
            .find(|route| route.to.family() == family)
            .or_else(for_services)
        {
            Some(route) => found.push(route),
            // The API server's Service is in the first family.
            None => problems.push(Verdict::fail_or_warn(
                index == 0,
                format!("there is no {family} default route"),
                CHECK.fix,
            )),
        }
    }
    Ok(Verdict::pass(join(found, ", and ")).unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn a_route_for_the_services_will_do() {
        let with = |route| judge(&given!(worker(); links = links(&[], &[route])));
        says(with("eth0 10.96.0.0/12"), Pass, "10.96.0.0/12 on eth0");
        says(with("eth0 ::/0 fe80::1"), Fail, "no IPv4 default route");
    }
}
