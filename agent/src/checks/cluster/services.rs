use crate::checks::prelude::*;
use crate::kube::api::services::Empty;

pub const CHECK: Check = Check {
    id: "cluster.services",
    gates: &[Gate::Kubeadm],
    // It reads every Service.
    schedule: Schedule::Never,
    title: "Each Service whose selector matches pods has an endpoint",
    why: "Such a Service refuses connections while its selector looks right. Its pods are not Ready, or lack the port that it \
          names. A headless twin with `publishNotReadyAddresses` still lists them, which misleads. Only `check` runs this, \
          since it reads every Service.",
    fix: "Run `kubectl describe` on the pod that is named.",
    preconditions: &[Precondition::ControlPlane, Precondition::PostJoin],
    judge,
};

fn problem(Empty { service, pods, twin }: &Empty) -> Option<Verdict> {
    let pods: Vec<_> = pods.iter().filter(|pod| !pod.has_ended && !pod.is_ending).collect();
    let (first, usable) = (pods.first()?, pods.iter().find(|pod| pod.why_unready.is_none()));
    let (reason, advice) = match (usable, &first.why_unready) {
        (None, Some(why)) => (
            format!(
                "its selector matches {}, and none is Ready; as for {first}, {why}",
                count(pods.len(), "pod")
            ),
            format!("Run `kubectl describe pod -n {} {}`.", first.namespace, first.name),
        ),
        (Some(pod), _) if let Some(port) = service.port_names.iter().find(|name| !pod.port_names.contains(name)) => (
            format!("{pod} has no port named {port}"),
            "Correct the Service's targetPort.".to_owned(),
        ),
        _ => (
            "it has Ready pods, which the endpoint controller has not listed".to_owned(),
            "If it stays so, read the log of kube-controller-manager.".to_owned(),
        ),
    };
    let twin = twin
        .iter()
        .map(|twin| format!("{twin} lists the same pods only because it sets publishNotReadyAddresses"));
    let summary = format!("the Service {}/{} has no endpoints", service.namespace, service.name);
    Some(Verdict::warn(summary, advice).because(reason).citing(twin))
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let services = facts.services()?;
    let rest = (services.unexamined > 0).then(|| {
        FactError::new(format!(
            "{} more without endpoints were not examined",
            services.unexamined
        ))
        .into()
    });
    let fine = Verdict::pass(format!(
        "of {} with a selector, none has pods and no endpoint",
        count(services.all, "Service")
    ));
    Ok(fine.unless(services.empty.iter().filter_map(problem).take(20).chain(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::kube::api::pods::Pod;
    use crate::kube::api::services::{Service, Services};

    #[test]
    fn a_service_without_pods_is_no_problem_and_a_wrong_port_is() {
        let with = |pods| {
            let service = Service {
                port_names: vec!["http".into()],
                ..Service::default()
            };
            let empty = vec![Empty {
                service,
                pods,
                twin: None,
            }];
            judge(&given!(joined(founder()); services = Services { all: 1, empty, unexamined: 0 }))
        };
        says(with(vec![]), Pass, "of 1 Service");
        says(
            with(vec![Pod {
                has_ended: true,
                ..Pod::default()
            }]),
            Pass,
            "of 1 Service",
        );
        says(with(vec![Pod::default()]), Warn, "no port named http");
    }
}
