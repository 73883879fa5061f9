//! Checks that the NodePorts are open to the same clients that the firewall's input rules let in.

use joinwright_model::ports::FirewallMode;

use crate::checks::prelude::*;
use crate::firewall::node_port_filter::{TABLE, UNIT};

pub const CHECK: Check = Check {
    id: "firewall.node-ports",
    must_pass_in_bootstrap: &[Gate::AfterJoin],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "NodePorts are open only to the clients that the firewall lets in",
    why: "kube-proxy rewrites a NodePort's packets before they reach the firewall's input rules. firewalld and ufw then \
          forward them from anyone, although the port looks closed. So `apply` copies what the input rules close into a \
          table that runs before kube-proxy's. This check warns if that table is missing, or if the firewall's rules have \
          changed since.",
    fix: "Run `joinwright-agent apply BUNDLE`. A node that has joined needs `--force` the first time, because clients \
          that reach a NodePort today may be cut off.",
    preconditions: &[
        Precondition::IsKubernetesNode,
        Precondition::HasBundle,
        Precondition::HasJoined,
    ],
    evaluate,
};

const APPLY: &str = "Run `joinwright-agent apply BUNDLE`.";

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let plan = facts.expected.require_plan()?;
    if plan.kubernetes.kube_proxy && plan.kubernetes.kube_proxy_mode.is_none() {
        return Ok(Verdict::skip(
            "the bundle does not state kube-proxy's mode, because an earlier release rendered it",
        ));
    }

    let filter = facts.node_port_filter()?;
    let is_apply_allowed = plan.firewall.mode == FirewallMode::Open;
    if filter.is_loaded && filter.installed.is_none() {
        return Ok(Verdict::warn(
            format!("the table {TABLE} limits the NodePorts, although `apply` no longer keeps it up to date"),
            format!("Run `nft delete table inet {TABLE}`, and take it out of any saved rules."),
        ));
    }
    if filter.is_loaded && filter.installed != filter.wanted {
        let advice = if is_apply_allowed {
            APPLY.to_owned()
        } else {
            format!("Run `systemctl disable --now {UNIT}`, or set `firewall.mode: open`.")
        };
        return Ok(Verdict::warn(
            format!("the table {TABLE} limits the NodePorts by firewall rules that have changed since"),
            advice,
        ));
    }
    if filter.wanted.is_none() {
        return Ok(Verdict::pass(
            "kube-proxy takes no NodePort past an input rule that closes it",
        ));
    }
    if !filter.is_bypassed_without_table || (filter.is_loaded && filter.is_enabled) {
        return Ok(Verdict::pass(
            "only the clients that the firewall lets in reach the NodePorts",
        ));
    }
    if filter.is_loaded {
        let summary = format!("after a reboot, the NodePorts will be open to everyone, because {UNIT} is disabled");
        return Ok(Verdict::warn(summary, APPLY));
    }

    let advice = if !is_apply_allowed {
        "Drop those clients in a prerouting chain with a priority below -100, or set `firewall.mode: open`."
    } else if filter.installed.is_some() {
        APPLY
    } else {
        "List the clients that need a NodePort in `firewall.extraPorts`. Then run `joinwright-agent apply --force \
         BUNDLE`, which cuts the others off."
    };
    Ok(Verdict::warn(
        "the NodePorts are open to clients that the firewall's input rules keep out, because kube-proxy bypasses them",
        advice,
    ))
}
