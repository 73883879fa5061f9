use joinwright_model::immutable;

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "peer.settings",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The peers' bundles come from the same cluster settings",
    why: "A node that was applied from an older cluster file, or from a teammate's, has other subnets, another CNI or other \
          etcd timings. The list of nodes is not compared, so adding a node disturbs none.",
    fix: "Render once, and apply each node's bundle.",
    preconditions: &[Precondition::Bundle, Precondition::Peers],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let own = facts
        .expected
        .plan()
        .map(|plan| plan.shared_settings())
        .unwrap_or_default();
    super::each(
        facts,
        "comparing settings",
        "the settings are those of",
        |peer, visit| {
            // A node that joins has to agree with the servers. One that has joined has refused any such change.
            let can_do_without = facts.expected.has_joined() || peer.roles.only_worker();
            let differs = |(key, ours): (&String, &String)| {
                let theirs = visit
                    .greeting
                    .welcome
                    .settings
                    .get(key)
                    .filter(|theirs| *theirs != ours)?;
                let summary = format!("{key} is {ours} here, and {theirs} on {}", peer.name);
                // The others differ for a while during any change.
                let must_agree = immutable::setting(key).is_some_and(immutable::Setting::is_cluster_wide);
                Some(Verdict::fail_or_warn(must_agree, summary, CHECK.fix).peers_fault_if(can_do_without))
            };
            own.iter().filter_map(differs).collect()
        },
    )
}
