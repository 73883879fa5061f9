use crate::checks::prelude::*;
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;

pub const CHECK: Check = Check {
    id: "cluster.api-server",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "This control plane's own API server is ready",
    why: "The load balancer hides one that is down, so the first sign is the outage when the last one goes.",
    fix: "Read its log, in /var/log/pods/kube-system_kube-apiserver-*.",
    preconditions: &[Precondition::ControlPlane, Precondition::PostJoin],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (blocked_by, evidence) = match facts.own_api()? {
        Ok(parts) if parts.is_empty() => return Ok(Verdict::pass("this host's API server is ready")),
        Ok(parts) => (
            parts.iter().any(|part| part.starts_with("etcd")).then_some("etcd"),
            parts.clone(),
        ),
        Err(trouble @ (RequestError::Connection(Reach::Failed(_)) | RequestError::Status(401 | 403, _))) => {
            return Err(FactError::after(
                "pki.validity",
                format!("this host's API server cannot be asked: {trouble}"),
            ));
        }
        Err(trouble) => (None, vec![trouble.to_string()]),
    };
    let verdict = Verdict::fail("this host's API server is not ready", CHECK.fix).citing(evidence);
    Ok(Verdict {
        blocked_by,
        ..verdict.awaited()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn the_unready_part_is_named() {
        let with = |answer| judge(&given!(joined(control_plane()); own_api = answer));
        says(with(Ok(vec![])), Pass, "is ready");
        says(
            with(Ok(vec!["etcd failed: reason withheld".into()])),
            Fail,
            "etcd failed",
        );
        says(
            with(Err(RequestError::Status(401, "Unauthorized".into()))),
            Unknown,
            "401",
        );
    }
}
