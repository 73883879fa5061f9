//! Checks that every etcd endpoint answers this host. For an endpoint that does not, the advice depends on the error.

use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;
use joinwright_model::plan::EtcdMember;
use joinwright_model::report::Status;

use super::common::{advise_joining_restored_cluster, skip_until_etcd_starts};
use crate::checks::prelude::*;
use crate::etcd::Member;
use crate::etcd::cluster_status::ClusterStatus;
use crate::facts::expected::ExpectedState;
use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;

pub const CHECK: Check = Check {
    id: "etcd.reachable",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "Every etcd endpoint answers, over mutual TLS",
    why: "The API server keeps working with one dead member, so nobody notices until a second member fails and causes \
          an outage. This check requests each endpoint's status, with this host's client certificate. It ignores a \
          member in the cluster file that has not joined etcd yet.",
    fix: "On the member that the finding names, read `journalctl -u etcd`, or the log of the etcd pod. A member serves \
          clients only once it has a quorum, so start the initial members together.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| {
        let verdict = skip_until_etcd_starts(facts, evaluate);
        match check_own_unit(facts) {
            Some(problem) => Ok(add_details(problem, verdict)),
            None => verdict,
        }
    },
};

/// Quotes this host's etcd.service if it keeps failing. The check `pods.system` does that for a stacked member.
fn check_own_unit(facts: &Facts) -> Option<Verdict> {
    if facts.expected.etcd.mode != EtcdMode::Systemd || facts.expected.etcd.data_dir.is_none() {
        return None;
    }
    let failure = facts.etcd_failure().ok()?.as_ref()?;
    let advice = "Correct what the message names, and run `systemctl restart etcd`.";
    Some(
        Verdict::fail("etcd.service fails to start", advice)
            .quoting(failure)
            .retryable(),
    )
}

/// Merges into `problem` what the endpoints' replies show, if that is a failure too.
fn add_details(problem: Verdict, endpoints_verdict: FactResult<Verdict>) -> Verdict {
    let failure = endpoints_verdict.ok().filter(|verdict| verdict.status == Status::Fail);
    Verdict::pass("").or_worst_of([problem].into_iter().chain(failure))
}

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let replies = facts.etcd_replies()?;

    let mut problems = Vec::new();
    for reply in replies {
        if let Ok(status) = &reply.status
            && let Some(error) = &status.gateway_error
        {
            problems.push(gateway_problem(&reply.url, error));
        }
    }
    // These lines are shown only if the check passes, in which case a failed endpoint is taken to have yet to join.
    let mut pass_evidence = Vec::new();
    for reply in replies {
        if let Err(error) = &reply.status {
            problems.extend(check_failed_endpoint(facts, &reply.url, error));
            pass_evidence.push(format!("{} has yet to join", reply.url));
        }
    }

    let answering = replies.iter().filter(|reply| reply.status.is_ok()).count();
    let summary = format!("{answering} of {} answer", pluralise(replies.len(), "endpoint"));
    Ok(Verdict::pass(summary)
        .with_evidence_lines(pass_evidence)
        .or_worst_of(problems))
}

fn gateway_problem(url: &EtcdUrl, error: &RequestError) -> Verdict {
    let summary = "etcd's JSON gateway is off or denies access, so joinwright cannot read the raft term, take snapshots or \
                   change members";
    let advice = "Turn on `enable-grpc-gateway`, and give the server certificate the extended key usage clientAuth. If \
                  etcd's own authentication is on, use etcdctl for these tasks.";
    Verdict::warn(summary, advice).with_evidence(format!("{url}: {error}"))
}

/// An endpoint whose status request failed, and what is known about its member.
struct FailedEndpoint<'a> {
    url: &'a EtcdUrl,
    error: &'a RequestError,
    /// The member as the bundle has it.
    bundle_member: Option<&'a EtcdMember>,
    /// The member as the other endpoints list it.
    listed_member: Option<&'a Member>,
}

impl FailedEndpoint<'_> {
    /// The member's name, or the URL if the member is not known.
    fn name(&self) -> String {
        if let Some(member) = self.bundle_member {
            member.name.clone()
        } else if let Some(member) = self.listed_member {
            member.name.clone()
        } else {
            self.url.to_string()
        }
    }

    fn is_this_node(&self, expected: &ExpectedState) -> bool {
        self.bundle_member
            .is_some_and(|member| member.node.as_str() == expected.name)
    }
}

/// Reports an endpoint whose status request failed, unless that is expected or etcd.members reports it.
fn check_failed_endpoint(facts: &Facts, url: &EtcdUrl, error: &RequestError) -> Option<Verdict> {
    let expected = &facts.expected;
    let cluster = facts.etcd_cluster_status().ok();
    let bundle_member = expected.etcd.members.iter().find(|member| member.client_url == *url);
    let listed_member = cluster
        .as_ref()
        .and_then(|cluster| find_listed_member(cluster, url, bundle_member));
    let endpoint = FailedEndpoint {
        url,
        error,
        bundle_member,
        listed_member,
    };

    if cluster.is_some() && is_left_to_members_check(facts, &endpoint) {
        return None;
    }
    // These errors do not show whether the member is healthy: the attempt to connect failed on this host, or the
    // member does not serve the HTTP API that the agent uses.
    if let RequestError::Connection(Reachability::Failed(_)) | RequestError::Status(404, _) | RequestError::OnlyGrpc =
        error
    {
        return Some(FactError::new(format!("cannot query {url}: {error}")).into());
    }

    let mut verdict = failure_with_advice(facts, &endpoint).with_evidence(format!("{url}: {error}"));
    if let Some(member) = listed_member {
        verdict = verdict.with_evidence(format!("etcd lists it as {}", member.label()));
    }
    if let Some(cluster) = &cluster {
        verdict = verdict.with_evidence(cluster.describe_quorum());
    }

    let may_be_starting = matches!(
        error,
        RequestError::Closed | RequestError::Timeout | RequestError::Connection(_)
    );
    let has_quorum = facts
        .etcd_endpoint_statuses()
        .is_ok_and(|endpoints| endpoints.iter().any(|(_, status)| status.has_quorum()));
    // A member from before a restore may accept connections, but is no longer listed.
    let is_unlisted = cluster.is_some() && listed_member.is_none() && expected.etcd.mode == EtcdMode::Stacked;
    let can_do_without_member =
        !endpoint.is_this_node(expected) && has_quorum && (is_unlisted || !next_step_needs_every_member(expected));
    Some(
        verdict
            .retryable_if(may_be_starting)
            .only_warn_in_bootstrap_if(can_do_without_member),
    )
}

/// Finds an endpoint's member in etcd's list: by its peer URL in the bundle, or else by the client URL.
fn find_listed_member<'a>(
    cluster: &'a ClusterStatus,
    client_url: &EtcdUrl,
    bundle_member: Option<&EtcdMember>,
) -> Option<&'a Member> {
    match bundle_member {
        Some(bundle_member) => cluster
            .find_by_peer_url(&bundle_member.peer_url)
            .map(|status| &status.member),
        None => cluster.members().find(|member| member.has_client_url(client_url)),
    }
}

/// Whether the connection failed for a reason that is left to the check etcd.members. There are two: the bundle's
/// member has yet to join, or the member is this host's and the host does not have its data.
///
/// Call this only if etcd's list of members is known, since a member that is not listed counts as not joined.
fn is_left_to_members_check(facts: &Facts, endpoint: &FailedEndpoint<'_>) -> bool {
    if endpoint.bundle_member.is_none() || !matches!(endpoint.error, RequestError::Connection(_)) {
        return false;
    }
    let Some(member) = endpoint.listed_member else {
        return true;
    };
    if member.is_learner && !member.has_started() {
        return true;
    }
    let has_no_data = || facts.etcd_data().is_ok_and(|data| data.stored_ids.is_none());
    // The exception is a control plane's own voting member that has never started: this check reports that itself.
    endpoint.is_this_node(&facts.expected)
        && has_no_data()
        && (member.has_started() || !facts.expected.is_control_plane())
}

/// The failure for an endpoint, with the advice that fits its error.
fn failure_with_advice(facts: &Facts, endpoint: &FailedEndpoint<'_>) -> Verdict {
    let name = endpoint.name();
    let fail = |advice: &str| Verdict::fail(format!("etcd on {name} does not answer"), advice);

    if endpoint.listed_member.is_none()
        && matches!(endpoint.error, RequestError::Timeout | RequestError::Closed)
        && let Ok(Some(marker)) = facts.etcd_restore()
    {
        return fail(&advise_joining_restored_cluster(&format!("On {name}"))).with_evidence(marker);
    }
    match endpoint.error {
        RequestError::Connection(reachability) if reachability.is_blocked() => {
            let port = endpoint.url.endpoint.port;
            let advice = format!("If {name} is down, start or replace it. Otherwise open port {port} to this node.");
            fail(&advice).explained_by_check("firewall.reachable")
        }
        RequestError::Connection(_) if facts.misplaced_etcd_data().is_ok_and(Option::is_some) => {
            fail("Do not start etcd until its data directory is correct.").explained_by_check("etcd.data-dir")
        }
        RequestError::Connection(_) => fail(&advice_for_stopped_member(&facts.expected, endpoint)),
        RequestError::Timeout | RequestError::Closed => {
            fail("A member serves clients only once it has a quorum. Start the other members, and check port 2380.")
        }
        RequestError::Dns(_) => fail("Add the name to DNS."),
        RequestError::Credentials(_) => {
            fail("Restore this host's etcd client certificate and key.").explained_by_check("pki.keys")
        }
        RequestError::NotTls => fail(&format!("Turn on TLS for clients on {name}, or use an http:// URL.")),
        RequestError::OnlyTls => fail("Use an https:// URL."),
        RequestError::ServerCertificate(_) => {
            fail(&format!("Give {name} a valid server certificate for this address."))
        }
        RequestError::ClientCertificate(_) => fail(&format!(
            "Give this host a valid client certificate from the CA that {name} trusts."
        )),
        _ => fail(&format!(
            "Check that {name} runs with this cluster's etcd.conf and certificates."
        )),
    }
}

fn advice_for_stopped_member(expected: &ExpectedState, endpoint: &FailedEndpoint<'_>) -> String {
    let name = endpoint.name();
    let is_repairable =
        endpoint.listed_member.is_some_and(Member::has_started) && expected.etcd.mode != EtcdMode::External;

    let mut advice = match expected.etcd.mode {
        EtcdMode::Systemd if is_repairable || expected.has_joined() => {
            format!("On {name}, read `journalctl -u etcd`. Start etcd there only if it still has its data.")
        }
        EtcdMode::Systemd => {
            format!("On {name}, run `systemctl enable --now --no-block etcd`, and read `journalctl -u etcd`.")
        }
        _ => format!("Start etcd on {name}."),
    };
    if is_repairable {
        advice.push_str(" If its data is gone, `joinwright-agent etcd repair` removes the member.");
    }
    advice
}

/// Whether this node's next step fails unless all members are up. `kubeadm init` asks every endpoint for its version,
/// and `kubeadm join` adds a stacked member only to a healthy etcd.
fn next_step_needs_every_member(expected: &ExpectedState) -> bool {
    let will_add_member =
        !expected.has_joined() && expected.is_control_plane() && expected.etcd.mode == EtcdMode::Stacked;
    expected.is_about_to_init() || will_add_member
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::fixtures::*;

    #[test]
    fn only_a_member_that_has_joined_must_answer() {
        let check_with = |expected, replies| (CHECK.evaluate)(&given!(expected; etcd_replies = replies));
        let only_cp1 = [member("cp1", 11)];
        let cp1_and_cp2 = [member("cp1", 11), member("cp2", 12)];
        assert_verdict(
            check_with(first_control_plane(), vec![refused_reply(11), refused_reply(12)]),
            Skip,
            "not been started",
        );
        assert_verdict(
            check_with(
                joined(first_control_plane()),
                vec![healthy_reply(11, &only_cp1), refused_reply(12)],
            ),
            Pass,
            "has yet to join",
        );
        assert_verdict(
            check_with(
                joined(first_control_plane()),
                vec![healthy_reply(11, &cp1_and_cp2), refused_reply(12)],
            ),
            Fail,
            "etcd on cp2 does not answer",
        );
        assert_verdict(
            check_with(control_plane(), vec![refused_reply(11), refused_reply(12)]),
            Fail,
            "192.0.2.11:2379: refused",
        );
    }
}
