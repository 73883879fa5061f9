use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "host.discovery",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "What the host is could be read from it",
    why: "Without a bundle, the role, name, addresses, CNI and endpoints come from the kubelet's kubeconfig and flags, the \
          static pods and /etc/cni/net.d. Every other check builds on them.",
    fix: "Run as root. Before the join there is little to read: pass --role, --cni and --endpoint.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let expected = &facts.expected;
    if let Some(bundle) = expected.bundle() {
        let (cluster, generation) = (&bundle.manifest.plan.cluster, bundle.manifest.generation);
        return Ok(Verdict::skip(format!(
            "the bundle says what the host is: cluster {cluster}, generation {generation}"
        )));
    }
    let known = [
        expected.cni.map(|cni| format!("the CNI is {}", cni.name)),
        expected
            .endpoint
            .as_ref()
            .map(|endpoint| format!("the API endpoint is {endpoint}")),
        (!expected.etcd.endpoints.is_empty()).then(|| format!("etcd is at {}", join(&expected.etcd.endpoints, ", "))),
    ];
    let summary = format!(
        "without a bundle, {} is judged as {}",
        expected.name,
        join(expected.roles.iter(), " and ")
    );
    let unread = expected
        .read_errors()
        .iter()
        .map(|reason| FactError::new(reason).into());
    Ok(Verdict::pass(summary).citing(known.iter().flatten()).unless(unread))
}
