//! Finds Services that have no endpoints although their selector matches pods, and says why.

use crate::checks::prelude::*;
use crate::kube::api::services::ServiceWithoutEndpoints;

pub const CHECK: Check = Check {
    id: "cluster.services",
    must_pass_in_bootstrap: &[Gate::BeforeKubeadm],
    // The check reads every Service, which is too much work to repeat.
    daemon_schedule: Schedule::Never,
    title: "Each Service whose selector matches pods has an endpoint",
    why: "A Service without endpoints refuses connections, even though its selector looks right. Usually its pods are \
          not Ready, or have no port with the name in its `targetPort`. A second Service for the same pods can hide \
          the cause: with `publishNotReadyAddresses`, it lists them although they are not Ready. This check reads \
          every Service, so the agent's systemd service does not repeat it; run `joinwright-agent check`.",
    fix: "Run `kubectl describe` on the pod that the finding names. If the pod lacks the port, correct the Service's \
          `targetPort`.",
    preconditions: &[Precondition::IsControlPlane, Precondition::HasJoined],
    evaluate,
};

const MAX_SERVICES_SHOWN: usize = 20;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let services = facts.service_scan()?;

    let mut problems: Vec<_> = services
        .without_endpoints
        .iter()
        .filter_map(check_service)
        .take(MAX_SERVICES_SHOWN)
        .collect();
    if services.unexamined > 0 {
        let reason = format!(
            "{} more Services without endpoints were not examined",
            services.unexamined
        );
        problems.push(FactError::new(reason).into());
    }

    let summary = format!(
        "of {} with a selector, each one that matches pods has an endpoint",
        pluralise(services.total, "Service")
    );
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

/// Explains why a Service has no endpoints. Returns `None` if it has no pods, other than finished or terminating ones.
fn check_service(without_endpoints: &ServiceWithoutEndpoints) -> Option<Verdict> {
    let service = &without_endpoints.service;
    let pods: Vec<_> = without_endpoints
        .pods
        .iter()
        .filter(|pod| !pod.has_finished && !pod.is_terminating)
        .collect();
    let first_pod = pods.first()?;
    let ready_pod = pods.iter().find(|pod| pod.not_ready_reason.is_none());
    let summary = format!("the Service {}/{} has no endpoints", service.namespace, service.name);

    let mut verdict = if ready_pod.is_none()
        && let Some(reason) = &first_pod.not_ready_reason
    {
        let advice = format!(
            "Run `kubectl describe pod -n {} {}`.",
            first_pod.namespace, first_pod.name
        );
        Verdict::warn(summary, advice).with_evidence(format!(
            "its selector matches {}, and none is Ready; for {first_pod}, {reason}",
            pluralise(pods.len(), "pod")
        ))
    } else if let Some(pod) = ready_pod
        && let Some(port) = service
            .named_target_ports
            .iter()
            .find(|name| !pod.port_names.contains(name))
    {
        Verdict::warn(summary, "Correct the Service's targetPort.")
            .with_evidence(format!("{pod} has no port named {port}"))
    } else {
        Verdict::warn(summary, "If this persists, read the log of kube-controller-manager.")
            .with_evidence("it has Ready pods, which the endpoint controller has not listed")
    };

    if let Some(other_service) = &without_endpoints.service_publishing_not_ready {
        verdict = verdict.with_evidence(format!(
            "{other_service} lists the same pods only because it sets publishNotReadyAddresses"
        ));
    }
    Some(verdict)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::kube::api::services::ServiceScan;
    use crate::kube::objects::{Pod, Service};

    /// Evaluates the check for one Service without endpoints, whose target port is named `http`.
    fn check_with_pods(pods: Vec<Pod>) -> FactResult<Verdict> {
        let service = Service {
            named_target_ports: vec!["http".into()],
            ..Service::default()
        };
        let all_services = ServiceScan {
            total: 1,
            without_endpoints: vec![ServiceWithoutEndpoints {
                service,
                pods,
                service_publishing_not_ready: None,
            }],
            unexamined: 0,
        };
        evaluate(&given!(joined(first_control_plane()); service_scan = all_services))
    }

    #[test]
    fn a_service_without_running_pods_passes_and_a_wrong_port_name_warns() {
        let finished_pod = Pod {
            has_finished: true,
            ..Pod::default()
        };
        assert_verdict(check_with_pods(vec![]), Pass, "of 1 Service");
        assert_verdict(check_with_pods(vec![finished_pod]), Pass, "of 1 Service");
        assert_verdict(check_with_pods(vec![Pod::default()]), Warn, "no port named http");
    }
}
