//! Checks that the host does not have rules in both iptables-legacy and iptables-nft.

use crate::checks::prelude::*;
use crate::firewall::rules::ruleset::{Backend, Ruleset};

pub const CHECK: Check = Check {
    id: "firewall.backends",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Only one of iptables-legacy and iptables-nft has rules",
    why: "iptables has two backends, iptables-legacy and iptables-nft. The kernel runs the rules of both, but each \
          backend lists only its own. kube-proxy and the CNI use one of the two, and their accept rules do not undo a \
          drop in the other.",
    fix: "`iptables --version` shows the host's default backend. Find the program that adds rules to the other one, \
          switch it to the default backend, and reboot.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let ruleset = facts.live_firewall_rules()?;
    let legacy_rules = count_rules(ruleset, Backend::IptablesLegacy);
    let nft_rules = count_rules(ruleset, Backend::IptablesNft);

    let summary = format!(
        "iptables-legacy has {}, and iptables-nft {nft_rules}",
        pluralise(legacy_rules, "rule")
    );
    if legacy_rules > 0 && nft_rules > 0 {
        return Ok(Verdict::warn(summary, CHECK.fix));
    }
    Ok(Verdict::pass(summary))
}

/// How many rules `backend` has. A DROP policy counts as one.
fn count_rules(ruleset: &Ruleset, backend: Backend) -> usize {
    let mut total = 0;
    for table in ruleset.tables.iter().filter(|table| table.backend == backend) {
        // The rules in kube-proxy's per-Service chains are only counted, and are not in `table.chains`.
        total += table.omitted_rule_count;
        for chain in &table.chains {
            total += chain.rules.len();
            if chain.base.as_ref().is_some_and(|base| base.policy_drops) {
                total += 1;
            }
        }
    }
    total
}
