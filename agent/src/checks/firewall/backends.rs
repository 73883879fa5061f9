use crate::checks::prelude::*;
use crate::firewall::rules::ruleset::{Backend, Chain};

pub const CHECK: Check = Check {
    id: "firewall.backends",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "iptables rules are in one backend only",
    why: "The kernel runs the rules of both iptables-legacy and iptables-nft, and each program shows only its own. kube-proxy \
          and the CNI pick one, and their accept rules do not undo a drop in the other.",
    fix: "Find what writes to the backend that `iptables --version` does not name, switch it over, and reboot.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let tables = &facts.rules_now()?.tables;
    let rules_in = |backend: Backend| {
        let of_chain = |chain: &Chain| chain.rules.len() + usize::from(chain.base.as_ref().is_some_and(|it| it.drops));
        let own = tables.iter().filter(|table| table.backend == backend);
        own.map(|table| table.unread + table.chains.iter().map(of_chain).sum::<usize>())
            .sum::<usize>()
    };
    let (legacy, nft) = (rules_in(Backend::IptablesLegacy), rules_in(Backend::IptablesNft));
    let summary = format!("iptables-legacy has {}, and iptables-nft {nft}", count(legacy, "rule"));
    Ok(if legacy > 0 && nft > 0 {
        Verdict::warn(summary, CHECK.fix)
    } else {
        Verdict::pass(summary)
    })
}
