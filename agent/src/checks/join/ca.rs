use crate::checks::prelude::*;
use crate::host::network::https::RequestError;

pub const CHECK: Check = Check {
    id: "join.ca",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "The live cluster has the CA that this host expects",
    why: "Discovery is pinned to the CA. Another CA at the endpoint is another cluster, a cluster that was founded again, or \
          a load balancer that ends TLS itself.",
    fix: "Correct the endpoint, or render with the live cluster's CAs. If `kubeadm init` ran without the bundle's files, it \
           made CAs of its own.",
    preconditions: &[Precondition::Kubelet, Precondition::Endpoint],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let expected = &facts.expected;
    if !expected.has_bundle() && !expected.has_joined() {
        return Ok(Verdict::skip("before the join, only a bundle says which CA to expect"));
    }
    if let Some(skip) = crate::checks::cluster::nothing_to_ask(facts)? {
        return Ok(skip);
    }
    if facts.api()?.as_ref().err() == Some(&RequestError::OtherAuthority) {
        let summary = format!(
            "the server at {} has a certificate from another CA",
            join(&expected.endpoint, "")
        );
        return Ok(Verdict::fail(summary, CHECK.fix).citing(
            expected
                .plan()
                .map(|plan| format!("the bundle pins {}", plan.kubernetes.ca_hash)),
        ));
    }
    facts
        .running_api()
        .map(|_| Verdict::pass("the API server's certificate comes from the expected CA"))
}
