//! Three checks of the host's own rules, which differ only in the traffic that they are about.

use std::collections::BTreeMap;

use joinwright_model::ports::FirewallMode;
use joinwright_model::report::Status;

use crate::checks::prelude::*;
use crate::firewall::rules::budget::Budget;
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::need::{Need, Obstacle};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ruleset::Ruleset;

const MEND: &str = "`apply` opens it to the cluster's addresses, through the firewall that the host uses, live and for the \
                    next boot. It never overrides a rule that bans an address. docs/firewall.md says how, and what it cannot open.";

pub const INBOUND: Check = Check {
    id: "firewall.inbound",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The host's firewall lets the cluster in, now and after a reboot",
    why: "Each port of the node's roles is followed through every table and chain of nftables, iptables-nft and \
          iptables-legacy, from each address that needs it, and so is the reply. An accept in one table does not undo a drop \
          in another. The same is done for what firewalld, ufw, nftables.service and saved iptables rules will load at boot. \
          Without a bundle the other nodes are not known, so a port fails only if it is closed to everyone. It warns if a \
          rule that `apply` added comes before a ban, and lets the banned address in.",
    fix: MEND,
    preconditions: &[],
    judge: |facts| judge(facts, &[Direction::In, Direction::Loopback]),
};

pub const OUTBOUND: Check = Check {
    id: "firewall.outbound",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The host's firewall lets it reach the cluster, now and after a reboot",
    why: "As firewall.inbound, for the other nodes' ports, the API endpoint and an external etcd.",
    fix: MEND,
    preconditions: &[],
    judge: |facts| judge(facts, &[Direction::Out]),
};

pub const FORWARD: Check = Check {
    id: "firewall.forward",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The host's firewall forwards pod traffic, now and after a reboot",
    why: "With every port open, a forward chain can still reject what pods send. A plain DROP policy on iptables' FORWARD \
          chain, as Docker sets it, does not count: Flannel, Calico and Cilium add their own accept rules there. Network \
          policy is not judged.",
    fix: MEND,
    preconditions: &[Precondition::Kubelet],
    judge: |facts| judge(facts, &[Direction::Forward]),
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum When {
    Always,
    /// No unit that we know loads a firewall at boot, or its rules could not be read.
    Now,
    OnlyNow,
    OnlyAtBoot,
}

/// One rule, and all that it stops.
#[derive(Default)]
struct Culprit {
    traffic: Vec<String>,
    is_vital: bool,
    is_ban: bool,
}

fn verdict(facts: &Facts, (when, is_sure, rule): &(When, bool, String), culprit: &Culprit) -> Verdict {
    let first = &culprit.traffic[0];
    let (what, is) = match culprit.traffic.len() {
        1 => (first.clone(), "is"),
        all => (format!("{first} and {} more", all - 1), "are"),
    };
    let others = culprit
        .traffic
        .iter()
        .skip(1)
        .map(|traffic| format!("the same for {traffic}"));
    if !is_sure {
        let tense = if *when == When::OnlyAtBoot {
            "after a reboot, "
        } else {
            ""
        };
        let advice =
            "Let the cluster's traffic through before that rule, or rely on peer.paths, which sends real packets.";
        return Verdict::problem(Status::Unknown, format!("{tense}{what} may be {rule}"), advice).citing(others);
    }
    let summary = match when {
        When::Always => format!("{what} {is} {rule}, now and after a reboot"),
        When::Now => format!("{what} {is} {rule}"),
        When::OnlyNow => format!("{what} {is} {rule}; only the permanent rules allow it"),
        When::OnlyAtBoot => format!("{what} {is} allowed only at runtime, and after a reboot will be {rule}"),
    };
    let advice = match facts.expected.plan().map(|plan| plan.firewall.mode) {
        _ if culprit.is_ban => {
            "That rule bans an address, and `apply` leaves bans in force. Lift the ban, or allow the cluster's addresses \
             before it, at runtime and permanently."
                .to_owned()
        }
        Some(FirewallMode::Open) => facts.expected.or_apply("Allow it there"),
        _ => "Allow it there, at runtime and permanently.".to_owned(),
    };
    Verdict::fail_or_warn(culprit.is_vital, summary, advice).citing(others)
}

fn blame(ruleset: &Ruleset, obstacle: &Obstacle) -> String {
    match obstacle.stop.doubt {
        Some(doubt) if doubt != obstacle.stop.spot => {
            format!(
                "{}; that depends on {}",
                ruleset.describe(&obstacle.stop),
                ruleset.locate(doubt)
            )
        }
        _ => ruleset.describe(&obstacle.stop),
    }
}

/// A warning for the first ban that a rule of ours keeps from working.
fn bypassed_ban(facts: &Facts, needs: &[&Need], ruleset: &Ruleset, tense: &str) -> Fact<Option<Verdict>> {
    for need in needs {
        let Some(stop) = need.bypassed_bans(ruleset).map_err(FactError::new)?.into_iter().next() else {
            continue;
        };
        let by_rule = stop
            .by_rule(&PacketSet::All, &Budget::default())
            .map_err(FactError::new)?;
        let summary = format!(
            "{tense}a rule that `apply` added allows {} to a banned address, which is meant to be {}",
            need.label,
            ruleset.describe(by_rule.first().unwrap_or(&stop))
        );
        return Ok(Some(Verdict::warn(
            summary,
            facts
                .expected
                .or_apply("Put the ban before that rule, in the same chain"),
        )));
    }
    Ok(None)
}

fn judge(facts: &Facts, ways: &[Direction]) -> Fact<Verdict> {
    let needs: Vec<&Need> = facts
        .needs()?
        .iter()
        .filter(|need| ways.contains(&need.opening.way))
        .collect();
    if needs.is_empty() {
        return Ok(Verdict::skip("no such traffic is known for this host"));
    }
    let (now, judges_boot) = (facts.rules_now()?, facts.may_judge_boot_rules()?);
    let at_boot = if judges_boot {
        facts.rules_at_boot()
    } else {
        Err(FactError::new("they are left to `check`"))
    };
    let mut culprits = BTreeMap::<_, Culprit>::new();
    let mut order = Vec::new();
    for &need in &needs {
        let live = facts.obstacles(need, now)?;
        let saved = at_boot
            .as_ref()
            .ok()
            .map(|rules| facts.obstacles(need, rules))
            .transpose()?
            .unwrap_or_default();
        let is_blocked = |obstacles: &[Obstacle]| obstacles.iter().any(|it| it.stop.doubt.is_none());
        let when = match &at_boot {
            _ if is_blocked(&saved) => When::Always,
            Ok(rules)
                if rules
                    .tables
                    .iter()
                    .any(|table| !table.chains.iter().all(|chain| chain.rules.is_empty())) =>
            {
                When::OnlyNow
            }
            _ => When::Now,
        };
        let found = match &at_boot {
            Ok(rules) if live.is_empty() || is_blocked(&saved) && !is_blocked(&live) => {
                (*rules, saved, When::OnlyAtBoot)
            }
            _ => (now, live, when),
        };
        for obstacle in &found.1 {
            let key = (found.2, obstacle.stop.doubt.is_none(), blame(found.0, obstacle));
            order.extend((!culprits.contains_key(&key)).then(|| key.clone()));
            let (culprit, is_vital) = (
                culprits.entry(key).or_default(),
                !need.is_optional && !obstacle.spares_the_nodes,
            );
            let place = if is_vital && !culprit.is_vital {
                0
            } else {
                culprit.traffic.len()
            };
            culprit.traffic.insert(place, need.describe(obstacle));
            culprit.is_vital |= is_vital;
            culprit.is_ban |= obstacle.stop.is_ban;
        }
    }
    let tables = now.tables.len();
    let boot = if judges_boot {
        " or in what loads at boot"
    } else {
        "; only `check` judges what loads at boot"
    };
    let fine = Verdict::pass(format!("no rule blocks it, in {} now{boot}", count(tables, "table")));
    let bypassed = match (bypassed_ban(facts, &needs, now, "")?, &at_boot) {
        (None, Ok(rules)) => bypassed_ban(facts, &needs, rules, "after a reboot, ")?,
        (found, _) => found,
    };
    let problems = order
        .iter()
        .map(|key| verdict(facts, key, &culprits[key]))
        .chain(bypassed);
    Ok(fine.unless(problems.chain(at_boot.err().filter(|_| judges_boot).map(Verdict::from))))
}
