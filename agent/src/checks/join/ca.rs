//! Checks that the server at the API endpoint has a certificate from the cluster's CA.

use crate::checks::cluster::before_init::skip_before_init;
use crate::checks::prelude::*;
use crate::host::network::request_error::RequestError;

pub const CHECK: Check = Check {
    id: "join.ca",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "The live cluster has the CA that this host expects",
    why: "`kubeadm join` trusts only the CA whose hash it is given, which here is the CA in the node's bundle (the \
          files that `joinwright render` makes for it). This check fails if the certificate at the API endpoint comes \
          from another CA. The endpoint may lead to another cluster, or the cluster may have been initialised again. \
          A load balancer that terminates TLS itself has the same effect.",
    fix: "Correct the endpoint, or render with the live cluster's CAs. If `kubeadm init` ran without the bundle's \
          files, it made CAs of its own.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::ApiEndpointIsKnown],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;
    if !expected.has_bundle() && !expected.has_joined() {
        return Ok(Verdict::skip("before the join, only a bundle says which CA to expect"));
    }
    if let Some(skip) = skip_before_init(facts)? {
        return Ok(skip);
    }

    if let Err(RequestError::UnknownCa) = facts.api_server()? {
        let endpoint = expected.endpoint.as_ref().map(ToString::to_string).unwrap_or_default();
        let summary = format!("the server at {endpoint} has a certificate from another CA");
        let mut verdict = Verdict::fail(summary, CHECK.fix);
        if let Some(plan) = expected.plan_from_bundle() {
            verdict = verdict.with_evidence(format!("the bundle pins the CA {}", plan.kubernetes.ca_hash));
        }
        return Ok(verdict);
    }

    // Any other error says nothing about the CA, so it gives the status `unknown`.
    facts.require_api_server()?;
    Ok(Verdict::pass("the API server's certificate comes from the expected CA"))
}
