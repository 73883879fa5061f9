use joinwright_model::net::HasFamily;
use joinwright_model::ports::{ETCD_CLIENT, ETCD_PEER, Group};

use crate::checks::prelude::*;
use crate::facts::firewall::needs::FlowBuilder;
use crate::firewall::rules::budget::Budget;
use crate::firewall::rules::flow::{CLIENTS, Direction};
use crate::firewall::rules::ranges;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{Ruleset, TCP};

pub const CHECK: Check = Check {
    id: "firewall.etcd-exposure",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The host's firewall opens etcd to the cluster only",
    why: "etcd holds every Secret, and TLS should not be its only guard. This is skipped on a host that filters nothing, \
          since the firewall may lie outside it.",
    fix: "Narrow the rule that opens 2379 and 2380 to single addresses. `apply` never closes what it did not open.",
    preconditions: &[Precondition::Bundle],
    judge,
};

/// No service has it, so only a host that filters nothing lets it in from everywhere.
const UNUSED_PORT: u16 = 4;

fn judge(facts: &Facts) -> Fact<Verdict> {
    let expected = &facts.expected;
    let Some(plan) = expected
        .plan()
        .filter(|_| Group::EtcdMembers.includes(&expected.roles, &expected.layout()))
    else {
        return Ok(Verdict::skip("this host runs no etcd"));
    };
    let (own, links) = (plan.node.addresses.primary(), facts.links()?);
    let interface = &links
        .find(own)
        .ok_or_else(|| FactError::after("identity.address", format!("this host lacks {own}")))?
        .interface;
    let (maker, family) = (FlowBuilder::new(expected, links), own.family());
    let cluster = Ranges::of_nets(plan.peers.iter().filter_map(|peer| peer.addresses.get(family)));
    let strangers = maker.strangers(family).without(&cluster);
    let let_in = |rules: &Ruleset, port: u16| {
        let ends = [(strangers.clone(), interface.as_str()), (Ranges::of_nets([own]), "")];
        let flow = maker.flow(Direction::In, family, (TCP, Some((port, port))), ends);
        let budget = &Budget::default();
        rules
            .judge(&flow, budget)
            .and_then(|outcome| outcome.surely_passing(CLIENTS, budget))
            .map_err(FactError::new)
    };
    let (mut problems, mut filters) = (Vec::new(), false);
    let at_boot = facts.may_judge_boot_rules()?.then(|| facts.rules_at_boot()).transpose();
    let (at_boot, unread) = at_boot.map_or_else(|unread| (None, Some(unread.into())), |rules| (rules, None));
    for (when, rules) in [("is", facts.rules_now()?)]
        .into_iter()
        .chain(at_boot.map(|it| ("will after a reboot be", it)))
    {
        let [client, peer, unused] = [ETCD_CLIENT, ETCD_PEER, UNUSED_PORT].map(|port| let_in(rules, port));
        let (client, peer, unused) = (client?, peer?, unused?);
        // Banning a few addresses from every port is not filtering.
        if client == unused && peer == unused && unused.size() > strangers.size() / 2 {
            continue;
        }
        filters = true;
        let open = [(ETCD_CLIENT, &client), (ETCD_PEER, &peer)]
            .into_iter()
            .filter(|(_, open)| !open.is_empty());
        let (ports, all) = (join(open.map(|(port, _)| port), " and "), client.or(&peer));
        let whom = match all.spans() {
            [] => continue,
            _ if all.size() > strangers.size() / 2 => "everyone".to_owned(),
            [(first, _), ..] => format!(
                "addresses outside the cluster, such as {}",
                ranges::address(*first, family)
            ),
        };
        problems.push(Verdict::warn(
            format!("etcd's port {ports} {when} open to {whom}"),
            CHECK.fix,
        ));
    }
    let fine = if filters {
        Verdict::pass("only the cluster's addresses reach etcd")
    } else {
        Verdict::skip("this host filters nothing")
    };
    Ok(fine.unless(problems.into_iter().take(1).chain(unread)))
}
