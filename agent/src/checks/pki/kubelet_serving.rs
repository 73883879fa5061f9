//! Checks that a kubelet which asks the cluster for its serving certificate has a valid one.

use std::time::Duration;

use joinwright_common::x509::format_timestamp;
use joinwright_model::numbered_steps;

use super::common::has_over_a_tenth_left;
use crate::checks::prelude::*;
use crate::facts::kubelet_tls::ServingCertificate;

/// How long after the join `bootstrap` waits for a control plane's agent to approve the request.
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(120);

pub const CHECK: Check = Check {
    id: "pki.kubelet-serving",
    must_pass_in_bootstrap: &[Gate::AfterJoin],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The kubelet has a serving certificate",
    why: "With `serverTLSBootstrap: true`, the kubelet asks the cluster for the certificate of its port 10250, and \
          Kubernetes never approves that request by itself. The Node is Ready without it, but `kubectl logs`, `kubectl \
          exec` and metrics fail. If the cluster file has that setting, the control planes' agents approve \
          each request that names only the node's own name and addresses. `bootstrap` waits two minutes for that, and \
          otherwise only warns.",
    fix: "Read `journalctl -u joinwright-agent` on a control plane, which says why it does not approve a request. Or \
          approve the request with the commands that the finding gives.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::HasJoined],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let plan = facts.expected.plan_from_bundle();
    let is_approved_by_agents = plan.is_some_and(|plan| plan.kubernetes.approves_serving_certificates);
    let advice = approval_advice(&facts.expected.name, is_approved_by_agents);
    let certificate = match facts.kubelet_serving_certificate()? {
        ServingCertificate::NotFromCluster => {
            return Ok(Verdict::pass("the kubelet's serving certificate needs no approval"));
        }
        ServingCertificate::NotIssued => {
            let summary =
                "the kubelet has no serving certificate, so `kubectl logs` and `kubectl exec` fail on this node";
            let verdict = Verdict::fail(summary, advice)
                .with_evidence("serverTLSBootstrap is on, and no request of the kubelet has been approved")
                .explained_by_check("cluster.kubelet");
            let will_be_approved = is_approved_by_agents && has_just_joined(facts);
            return Ok(verdict.retryable().only_warn_in_bootstrap_if(!will_be_approved));
        }
        ServingCertificate::Issued(certificate) => certificate,
    };

    let now = *facts.now()?;
    let end = format_timestamp(certificate.not_after);
    if now > certificate.not_after {
        let summary = format!("the kubelet's serving certificate expired at {end}");
        return Ok(Verdict::fail(summary, advice).only_warn_in_bootstrap());
    }
    if !has_over_a_tenth_left(certificate, now) {
        let summary = format!("the kubelet's serving certificate expires at {end}, and has not been renewed");
        return Ok(Verdict::warn(summary, advice));
    }
    Ok(Verdict::pass(format!(
        "the kubelet's serving certificate is valid until {end}"
    )))
}

fn has_just_joined(facts: &Facts) -> bool {
    facts
        .time_since_kubelet_setup()
        .is_ok_and(|time| time.is_some_and(|time| time < APPROVAL_TIMEOUT))
}

fn approval_advice(node_name: &str, is_approved_by_agents: bool) -> String {
    let introduction = if is_approved_by_agents {
        "On a control plane, `journalctl -u joinwright-agent` says why its agent does not approve the kubelet's request. \
         To approve it yourself:"
    } else {
        "As the cluster's administrator, approve the kubelet's request:"
    };
    numbered_steps(
        introduction,
        [
            "Run `kubectl get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving`.".to_owned(),
            format!(
                "Find the newest request of system:node:{node_name}. With `kubectl describe csr NAME`, make sure that \
                 it asks only for this node's names and addresses."
            ),
            "Run `kubectl certificate approve NAME`.".to_owned(),
        ],
    )
}

#[cfg(test)]
mod tests {
    use super::super::samples::{day, new_leaf};
    use super::*;
    use crate::checks::fixture::*;

    /// Checks a kubelet whose certificate is valid for 365 days.
    fn check_on_day(number: i64) -> FactResult<Verdict> {
        let issued = ServingCertificate::Issued(Box::new(new_leaf().chain.unwrap().remove(0)));
        evaluate(&given!(joined(worker()); kubelet_serving_certificate = issued, now = day(number)))
    }

    #[test]
    fn a_renewal_that_nobody_approves_is_reported_before_the_certificate_expires() {
        assert_verdict(check_on_day(320), Pass, "valid until 2031-01-01");
        assert_verdict(check_on_day(330), Warn, "request of system:node:w1");
        assert_verdict(check_on_day(366), Fail, "expired at 2031-01-01");
    }
}
