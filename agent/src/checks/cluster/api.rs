//! Checks that the API server answers at the cluster's endpoint, or that none does before `kubeadm init`.

use joinwright_model::paths::KUBEADM_REJOIN;

use super::before_init::skip_before_init;
use crate::checks::prelude::*;
use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;

pub const CHECK: Check = Check {
    id: "cluster.api",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "The API server answers at the endpoint",
    why: "Every join goes through the API endpoint, which is kubeadm's `controlPlaneEndpoint`. On a control plane \
          that is about to run `kubeadm init`, the check is reversed, and warns if an API server answers: then the \
          cluster already exists, and `kubeadm init` would create a second one.",
    fix: "Start the first control plane and the load balancer. A load balancer that accepts a connection and closes it has \
          no healthy backend.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::ApiEndpointIsKnown],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let endpoint = facts
        .expected
        .endpoint
        .as_ref()
        .map(ToString::to_string)
        .unwrap_or_default();
    match facts.api_server()? {
        Ok(_) if facts.expected.is_about_to_init() => Ok(cluster_already_exists(facts, &endpoint)),
        Ok(server) => Ok(Verdict::pass(match server.version {
            Some(version) => format!("Kubernetes {version} answers at {endpoint}"),
            None => format!("Kubernetes answers at {endpoint}"),
        })),
        Err(error) => check_failed_request(facts, &endpoint, error),
    }
}

/// The warning for a node that is about to run `kubeadm init` although the cluster is running, as after a reinstall.
fn cluster_already_exists(facts: &Facts, endpoint: &str) -> Verdict {
    let summary =
        format!("the bundle has this node run `kubeadm init`, but the cluster is already running at {endpoint}");
    let alternative = if facts.has_bootstrap_token() {
        format!(", or `kubeadm join --config {KUBEADM_REJOIN}`")
    } else {
        String::new()
    };
    let advice = format!("Do not run `kubeadm init`. Join with `joinwright-agent bootstrap BUNDLE`{alternative}.");
    Verdict::warn(summary, advice)
}

/// Evaluates the check when the request to the endpoint has failed.
fn check_failed_request(facts: &Facts, endpoint: &str, error: &RequestError) -> FactResult<Verdict> {
    let evidence = format!("{endpoint}: {error}");

    // Before `kubeadm init`, no API server can answer. But a load balancer should already accept connections.
    if let Some(skip) = skip_before_init(facts)? {
        let lacks_load_balancer = matches!(error, RequestError::Connection(_)) && facts.needs_load_balancer()?;
        if !lacks_load_balancer {
            return Ok(skip);
        }
        let advice =
            "Start the load balancer before `kubeadm init`, unless it starts with the control plane, as kube-vip does.";
        return Ok(Verdict::warn("nothing listens at the endpoint yet", advice).with_evidence(evidence));
    }

    // The attempt to connect failed on this host, which says nothing about the API server.
    if let RequestError::Connection(Reachability::Failed(_)) = error {
        return Err(FactError::new(evidence));
    }

    let may_be_starting = matches!(
        error,
        RequestError::Closed | RequestError::Timeout | RequestError::Connection(_)
    );
    let verdict = match (facts.expected.virtual_ip(), error) {
        (Some(address), RequestError::Connection(Reachability::HostDown | Reachability::Refused)) => Verdict::fail(
            format!("no API server answers at the virtual address {address}"),
            "On a control plane, run `joinwright-agent check --only cluster`, which says who holds that address.",
        )
        .explained_by_check("cluster.virtual-ip"),
        _ => failure_with_advice(error),
    };
    Ok(verdict.with_evidence(evidence).retryable_if(may_be_starting))
}

/// The failure for a request to the endpoint, with the advice that fits its error.
fn failure_with_advice(error: &RequestError) -> Verdict {
    let fail = |advice: &str| Verdict::fail("the API server does not answer at the endpoint", advice);
    match error {
        RequestError::Dns(_) => fail("Add the name to DNS.").explained_by_check("network.endpoint"),
        RequestError::Connection(reachability) if reachability.is_blocked() => {
            fail("Open the endpoint's port to this node.").explained_by_check("firewall.reachable")
        }
        RequestError::Connection(_) => fail("Start the first control plane, and the load balancer if there is one."),
        RequestError::Closed | RequestError::Timeout => {
            fail("Check that the load balancer has a healthy control plane behind it.")
        }
        RequestError::UnknownCa => fail("Check that the endpoint leads to this cluster.").explained_by_check("join.ca"),
        RequestError::Credentials(_) => {
            fail("Restore the cluster's CA certificate on this host.").explained_by_check("pki.validity")
        }
        RequestError::ServerCertificate(_) => fail(
            "Check this host's clock. On the control planes, run `joinwright-agent check --only pki.names,pki.validity`.",
        ),
        _ => fail("Check that the endpoint leads to the API servers, and passes TLS through."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::expected::ExpectedState;
    use crate::kube::api::ApiServerInfo;

    /// Evaluates the check with an endpoint that is a load balancer on another host.
    fn check_with(expected: ExpectedState, reply: Result<ApiServerInfo, RequestError>) -> FactResult<Verdict> {
        let interfaces = links(&["eth0 192.0.2.11/24"], &[]);
        let load_balancer = Ok(vec![([192, 0, 2, 10], 6443).into()]);
        evaluate(&given!(expected; api_server = reply, links = interfaces, endpoint_addresses = load_balancer))
    }

    fn running_server() -> ApiServerInfo {
        ApiServerInfo {
            version: "1.34.3".parse().ok(),
            clock_ahead_by: None,
        }
    }

    #[test]
    fn a_worker_and_a_joined_first_control_plane_need_the_api_server() {
        assert_verdict(
            check_with(worker(), Ok(running_server())),
            Pass,
            "Kubernetes 1.34.3 answers",
        );
        assert_verdict(
            check_with(worker(), Err(RequestError::Closed)),
            Fail,
            "healthy control plane",
        );
        assert_verdict(
            check_with(
                joined(first_control_plane()),
                Err(RequestError::Connection(Reachability::Refused)),
            ),
            Fail,
            "refused",
        );
    }

    #[test]
    fn before_kubeadm_init_the_first_control_plane_expects_a_load_balancer_but_no_cluster() {
        assert_verdict(
            check_with(first_control_plane(), Ok(running_server())),
            Warn,
            "Do not run `kubeadm init`",
        );
        assert_verdict(
            check_with(first_control_plane(), Err(RequestError::Closed)),
            Skip,
            "there is no cluster yet",
        );
        assert_verdict(
            check_with(
                first_control_plane(),
                Err(RequestError::Connection(Reachability::Refused)),
            ),
            Warn,
            "Start the load balancer",
        );
        assert_verdict(
            check_with(
                first_control_plane(),
                Err(RequestError::Connection(Reachability::Filtered)),
            ),
            Warn,
            "filtered",
        );
    }
}
