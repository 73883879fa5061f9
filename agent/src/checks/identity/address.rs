use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "identity.address",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The node's addresses are on its interfaces",
    why: "etcd's URLs, the certificates, the kubelet's node-ip and the advertise address all name this address. Until \
          the host is seen to have it, the agent sends no packet, because the bundle may be another host's.",
    fix: "Give the host that address, or correct the cluster file and render again. `apply` does not change addresses.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (expected, links) = (&facts.expected, facts.links()?);
    if expected.addresses.is_empty() {
        return Ok(Verdict::skip(
            "no address is pinned, so the kubelet takes the one on the default route's interface",
        ));
    }
    let problems = expected
        .addresses
        .iter()
        .filter_map(|address| match links.find(*address) {
            None => Some(
                Verdict::fail(
                    format!(
                        "{}'s address, {address}, is on no interface of this host",
                        expected.name
                    ),
                    "Check that this is the right host, then correct its address or the cluster's configuration.",
                )
                .citing(links.describe_addresses().iter().map(|own| format!("it has {own}"))),
            ),
            Some(own) if !own.up => Some(Verdict::fail(
                format!("{address} is on {}, which is down", own.interface),
                "Bring it up.",
            )),
            Some(own) if own.duplicate => Some(Verdict::fail(
                format!(
                    "another host on {} has {address}, so the kernel has disabled it here",
                    own.interface
                ),
                "Give one of the two another address.",
            )),
            Some(_) => None,
        });
    let found = expected
        .addresses
        .iter()
        .filter_map(|address| Some(format!("{address} is on {}", links.find(*address)?.interface)));
    Ok(Verdict::pass(join(found, ", and ")).unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn the_address_need_not_be_on_the_default_route() {
        let mut two = links(
            &["eth0 10.0.2.15/24", "eth1 192.0.2.21/24"],
            &["eth0 0.0.0.0/0 10.0.2.2"],
        );
        says(
            judge(&given!(worker(); links = two.clone())),
            Pass,
            "192.0.2.21 is on eth1",
        );
        says(
            judge(&given!(founder(); links = two.clone())),
            Fail,
            "it has 192.0.2.21 on eth1",
        );
        two.addresses[1].duplicate = true;
        says(judge(&given!(worker(); links = two)), Fail, "another host on eth1");
    }
}
