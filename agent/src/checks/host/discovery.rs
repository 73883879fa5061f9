//! Shows the node's settings that the agent read from the host's files because there is no bundle.

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "host.discovery",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The agent can discover the node's settings when it has no bundle",
    why: "The agent normally takes the node's role, name, addresses, CNI and endpoints from the node's bundle (the \
          files that `joinwright render` makes for it). Without a bundle, it reads them from the kubelet's kubeconfig \
          and flags, the static pod manifests and /etc/cni/net.d. This check reports any of those files that cannot \
          be read. Every other check depends on these settings.",
    fix: "Run the agent as root. A host that has not joined has few of these files, so pass `--role`, `--cni` and \
          `--endpoint` to `joinwright-agent check`.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;
    if let Some(bundle) = expected.bundle() {
        return Ok(Verdict::skip(format!(
            "the node's settings come from the bundle: cluster {}, generation {}",
            bundle.manifest.plan.cluster, bundle.manifest.generation
        )));
    }

    let mut evidence = Vec::new();
    if let Some(cni) = expected.cni {
        evidence.push(format!("the CNI is {}", cni.name));
    }
    if let Some(endpoint) = &expected.endpoint {
        evidence.push(format!("the API endpoint is {endpoint}"));
    }
    if !expected.etcd.endpoints.is_empty() {
        evidence.push(format!("etcd is at {}", join(&expected.etcd.endpoints, ", ")));
    }

    let roles = join(expected.roles.iter(), " and ");
    let summary = format!("there is no bundle, so {} is checked as {roles}", expected.name);
    let problems = expected.read_errors().iter().map(|error| FactError::new(error).into());
    Ok(Verdict::pass(summary)
        .with_evidence_lines(evidence)
        .or_worst_of(problems))
}
