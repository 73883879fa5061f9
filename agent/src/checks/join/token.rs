use joinwright_model::paths::BOOTSTRAP_TOKEN;
use joinwright_model::report::Status;

use crate::checks::prelude::*;
use crate::host::network::https::RequestError;

pub const CHECK: Check = Check {
    id: "join.token",
    gates: &[Gate::Joined],
    schedule: Schedule::Frequent,
    title: "The cluster will let this node join",
    why: "`bootstrap` needs a control plane whose agent knows this node. `kubeadm join` by hand needs the token that \
          `kubernetes.bootstrapToken` renders. That lasts 24 hours from `kubeadm init`, and with one that has expired, \
          kubeadm waits five minutes before it gives up. The token is tried only if the bundle has one.",
    fix: "`joinwright-agent bootstrap` needs no token. To run kubeadm by hand: on a control plane, run `kubeadm token \
           create \"$(cat /etc/joinwright/bootstrap-token)\"`. That makes the bundles' token good for another 24 hours.",
    preconditions: &[Precondition::Kubelet, Precondition::Bundle, Precondition::PreJoin],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    if let Some(skip) = crate::checks::cluster::nothing_to_ask(facts)? {
        return Ok(skip);
    }
    if !facts.has_token() {
        facts.running_api()?;
        return Ok(match facts.cluster_view() {
            Ok(_) => Verdict::pass("a control plane's agent knows this node, so `bootstrap` needs no token"),
            Err(unread) => {
                let advice = "Run `joinwright-agent bootstrap` with the latest bundle on the control planes. To run \
                              `kubeadm join` by hand instead, set `kubernetes.bootstrapToken: true`.";
                Verdict::problem(
                    Status::Unknown,
                    "the bundle has no token, and no control plane that answers has this node in its bundle",
                    advice,
                )
                .because(unread.reason)
            }
        });
    }
    match facts.token_answer()? {
        Ok(()) => Ok(Verdict::pass("the cluster accepts the bootstrap token")),
        Err(RequestError::Status(401, _)) => Ok(Verdict::fail(
            "the bootstrap token has expired, or was deleted",
            CHECK.fix,
        )
        .because(format!("the API server answers 401 to the token in {BOOTSTRAP_TOKEN}"))),
        Err(RequestError::Status(403, message)) => {
            let advice = "If `kubeadm init` has finished, run `kubeadm init phase bootstrap-token` on a control plane.";
            Ok(Verdict::fail("the bootstrap token lacks kubeadm's permissions", advice).because(message))
        }
        Err(trouble) => Err(FactError::new(format!("the token cannot be tried: {trouble}"))),
    }
}
