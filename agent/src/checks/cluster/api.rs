use joinwright_model::paths::KUBEADM_REJOIN;

use crate::checks::prelude::*;
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;

pub const CHECK: Check = Check {
    id: "cluster.api",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "The API server answers at the endpoint",
    why: "Every join goes through it. For the founding node it is the other way round: an answer means that the cluster \
          exists, and `kubeadm init` would found a second one.",
    fix: "Start the first control plane and the load balancer. A load balancer that accepts a connection and closes it has \
           no healthy backend.",
    preconditions: &[Precondition::Kubelet, Precondition::Endpoint],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (expected, api) = (&facts.expected, facts.api()?);
    let endpoint = join(&expected.endpoint, "");
    let trouble = match api {
        Ok(_) if expected.is_about_to_found() => {
            let by_hand = if facts.has_token() {
                format!(", or `kubeadm join --config {KUBEADM_REJOIN}`")
            } else {
                String::new()
            };
            let advice = format!("Do not run `kubeadm init`. Join with `joinwright-agent bootstrap`{by_hand}.");
            return Ok(Verdict::warn(
                format!("this node founded the cluster, which is running at {endpoint}"),
                advice,
            ));
        }
        Ok(server) => {
            let version = server.version.map(|version| format!(" {version}")).unwrap_or_default();
            return Ok(Verdict::pass(format!("Kubernetes{version} answers at {endpoint}")));
        }
        Err(trouble) => trouble,
    };
    let cause = format!("{endpoint}: {trouble}");
    if let Some(skip) = super::nothing_to_ask(facts)? {
        let advice =
            "Start the load balancer before `kubeadm init`, unless it starts with the control plane, as kube-vip does.";
        let no_balancer = matches!(trouble, RequestError::Connection(_)) && !facts.endpoint_is_own_api_server()?;
        return Ok(skip
            .unless(no_balancer.then(|| Verdict::warn("nothing listens at the endpoint yet", advice).because(cause))));
    }
    let (blocked_by, advice) = match trouble {
        RequestError::Name(_) => (Some("network.endpoint"), "Add the name to DNS."),
        RequestError::Connection(Reach::Failed(_)) => return Err(FactError::new(cause)),
        RequestError::Connection(reach) if reach.is_blocked() => {
            (Some("firewall.reachable"), "Open the port to this node.")
        }
        RequestError::OtherAuthority => (Some("join.ca"), "Check that the endpoint leads to this cluster."),
        RequestError::Credentials(_) => (
            Some("pki.validity"),
            "Restore the cluster's CA certificate on this host.",
        ),
        RequestError::ServerCertificate(_) => (
            None,
            "Check this host's clock, and run this check on the control planes: see pki.names and pki.validity.",
        ),
        RequestError::Closed | RequestError::Silent => (
            None,
            "Check that the load balancer has a healthy control plane behind it.",
        ),
        RequestError::Connection(_) => (
            None,
            "Start the first control plane, and the load balancer if there is one.",
        ),
        _ => (
            None,
            "Check that the endpoint leads to the API servers, and passes TLS through.",
        ),
    };
    let verdict = Verdict::fail("the API server does not answer at the endpoint", advice).because(cause);
    let is_awaited = matches!(
        trouble,
        RequestError::Closed | RequestError::Silent | RequestError::Connection(_)
    );
    Ok(Verdict {
        blocked_by,
        is_awaited,
        ..verdict
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::kube::api::Server;

    #[test]
    fn the_founder_expects_no_cluster_and_the_others_one() {
        let with = |expected, api| {
            judge(
                &given!(expected; api = api, links = links(&["eth0 192.0.2.11/24"], &[]), endpoint_addresses = Ok(vec![([192, 0, 2, 10], 6443).into()])),
            )
        };
        let up = || {
            Ok(Server {
                version: "1.34.3".parse().ok(),
                clock_lead: None,
            })
        };
        says(with(worker(), up()), Pass, "Kubernetes 1.34.3 answers");
        says(with(worker(), Err(RequestError::Closed)), Fail, "healthy control plane");
        says(with(founder(), up()), Warn, "Do not run `kubeadm init`");
        says(with(founder(), Err(RequestError::Closed)), Skip, "founds the cluster");
        says(
            with(founder(), Err(RequestError::Connection(Reach::Refused))),
            Warn,
            "Start the load balancer",
        );
        says(
            with(founder(), Err(RequestError::Connection(Reach::Filtered))),
            Warn,
            "filtered",
        );
        says(
            with(joined(founder()), Err(RequestError::Connection(Reach::Refused))),
            Fail,
            "refused",
        );
    }
}
