use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "network.endpoint",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The API endpoint's name resolves",
    why: "kubeadm and the kubelet reach the cluster by this name alone.",
    fix: "Add the name to DNS, or to /etc/hosts outside joinwright's block.",
    preconditions: &[Precondition::Kubelet, Precondition::Endpoint],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let addresses = facts.endpoint_addresses()?;
    let host = join(facts.expected.endpoint.iter().map(|endpoint| &endpoint.host), "");
    Ok(match addresses {
        Ok(addresses) => Verdict::pass(format!("the endpoint is at {}", join(addresses, ", "))),
        Err(why) => {
            let servers = facts.name_servers().into_iter().flatten();
            Verdict::fail(format!("{host} does not resolve: {why}"), CHECK.fix)
                .citing(servers.map(|server| format!("{} names the server {}", server.place, server.address)))
        }
    })
}
