//! Checks that the name of the API endpoint resolves on this host.

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "network.endpoint",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "The API endpoint's name resolves",
    why: "The API endpoint is kubeadm's `controlPlaneEndpoint`. kubeadm and the kubelet reach the cluster only by \
          this name.",
    fix: "Add the name to DNS, or to /etc/hosts outside the marked section that `joinwright-agent apply` overwrites.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::ApiEndpointIsKnown],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    match facts.endpoint_addresses()? {
        Ok(addresses) => Ok(Verdict::pass(format!("the endpoint is at {}", join(addresses, ", ")))),
        Err(reason) => Ok(does_not_resolve(facts, reason)),
    }
}

fn does_not_resolve(facts: &Facts, reason: &str) -> Verdict {
    let endpoint = facts.expected.endpoint.as_ref();
    let name = endpoint.map(|endpoint| endpoint.host.to_string()).unwrap_or_default();

    let mut verdict = Verdict::fail(format!("{name} does not resolve: {reason}"), CHECK.fix);
    if let Ok(name_servers) = facts.name_servers() {
        for server in name_servers {
            verdict = verdict.with_evidence(format!("{} names the DNS server {}", server.location, server.address));
        }
    }
    verdict
}
