//! Checks that this node can join the cluster: with the bundle's bootstrap token, or through a control plane's agent.

use joinwright_model::paths::BOOTSTRAP_TOKEN;
use joinwright_model::report::Status;

use crate::checks::cluster::before_init::skip_before_init;
use crate::checks::prelude::*;
use crate::host::network::request_error::RequestError;

pub const CHECK: Check = Check {
    id: "join.token",
    must_pass_in_bootstrap: &[Gate::AfterJoin],
    daemon_schedule: Schedule::EveryRun,
    title: "The cluster will let this node join",
    why: "A node can join in two ways. `joinwright-agent bootstrap` asks a control plane's agent for a certificate, \
          so that control plane's bundle (the files that `joinwright render` makes for it) must list this node. \
          `kubeadm join` by hand needs a bootstrap token, which the bundles have only if you set \
          `kubernetes.bootstrapToken: true`. That token is valid for 24 hours from `kubeadm init`, and with an \
          expired token kubeadm waits five minutes before it gives up. This check tries the token if this node's \
          bundle has one, and otherwise asks the control planes' agents.",
    fix: "`joinwright-agent bootstrap` needs no token. To run kubeadm by hand: on a control plane, run `kubeadm token \
          create \"$(cat /etc/joinwright/bootstrap-token)\"`. That makes the bundles' token valid for another 24 hours.",
    preconditions: &[
        Precondition::IsKubernetesNode,
        Precondition::HasBundle,
        Precondition::HasNotJoined,
    ],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    if let Some(skip) = skip_before_init(facts)? {
        return Ok(skip);
    }
    if facts.has_bootstrap_token() {
        check_token(facts)
    } else {
        check_control_plane_agents(facts)
    }
}

/// Checks that the API server accepts the bundle's bootstrap token.
fn check_token(facts: &Facts) -> FactResult<Verdict> {
    // This is the result of a request that authenticates with the token.
    match facts.token_access()? {
        Ok(()) => Ok(Verdict::pass("the cluster accepts the bootstrap token")),
        Err(RequestError::Status(401, _)) => {
            let evidence = format!("the API server answers 401 to the token in {BOOTSTRAP_TOKEN}");
            Ok(Verdict::fail("the bootstrap token has expired, or was deleted", CHECK.fix).with_evidence(evidence))
        }
        Err(RequestError::Status(403, message)) => {
            let advice = "If `kubeadm init` has finished, run `kubeadm init phase bootstrap-token` on a control plane.";
            Ok(
                Verdict::fail("the bootstrap token lacks the permissions that kubeadm needs", advice)
                    .with_evidence(message),
            )
        }
        Err(error) => Err(FactError::new(format!("cannot try the token: {error}"))),
    }
}

/// Checks that the agent of some control plane accepts requests from this node.
fn check_control_plane_agents(facts: &Facts) -> FactResult<Verdict> {
    // If the API server is down, that is the cause to report.
    facts.require_api_server()?;

    // Without a token, `cluster_view` asks a control plane's agent for the Nodes. If that succeeds, an agent accepts
    // this node.
    let Err(error) = facts.cluster_view() else {
        return Ok(Verdict::pass(
            "a control plane's agent knows this node, so `bootstrap` needs no token",
        ));
    };
    let summary = "the bundle has no token, and no control plane that answers accepts this node";
    let advice = "On the control planes, run `joinwright-agent bootstrap` with the latest bundle. To run `kubeadm join` by \
                  hand instead, set `kubernetes.bootstrapToken: true` in the cluster file.";
    Ok(Verdict::problem(Status::Unknown, summary, advice).with_evidence(error.reason))
}
