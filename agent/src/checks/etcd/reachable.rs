use joinwright_model::names::EtcdMode;

use crate::checks::prelude::*;
use crate::etcd::Member;
use crate::etcd::view::Answer;
use crate::facts::expected::Expected;
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;

pub const CHECK: Check = Check {
    id: "etcd.reachable",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "Every etcd endpoint answers, over mutual TLS",
    why: "The API server hides one dead member, so the first sign is the outage when a second goes. Each endpoint is asked \
          for its status with this host's client certificate. A planned member that has not joined yet is left out.",
    fix: "On the member that is named, read `journalctl -u etcd` or its pod's log. A member serves clients only once it has \
           found a quorum, so start the first members together.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge),
};

fn problem(facts: &Facts, Answer { url, view }: &Answer) -> Option<Verdict> {
    let (expected, trouble) = (&facts.expected, view.as_ref().err()?);
    let (planned, roster) = (
        expected.etcd.members.iter().find(|member| member.client_url == *url),
        facts.roster().ok(),
    );
    let listed = roster.as_ref().and_then(|roster| match planned {
        Some(planned) => roster.at(&planned.peer_url),
        None => roster.seats.iter().find(|seat| seat.member.serves(url)),
    });
    let listed = listed.map(|seat| &seat.member);
    if let (Some(planned), Some(_), RequestError::Connection(_)) = (planned, &roster, trouble) {
        // Both are etcd.members' to judge: one that is yet to join, and this host's own earlier life.
        let is_own = planned.node.as_str() == expected.name;
        let has_no_data = || facts.etcd_data().is_ok_and(|data| data.stored.is_none());
        let is_judged_there = |member: &Member| {
            (member.is_learner && !member.has_started())
                || (is_own && has_no_data() && (member.has_started() || !expected.is_control_plane()))
        };
        if listed.is_none_or(is_judged_there) {
            return None;
        }
    }
    let name = planned.map(|member| &member.name).or(listed.map(|member| &member.name));
    let who = name.cloned().unwrap_or_else(|| url.to_string());
    let repair = listed.filter(|member| member.has_started() && expected.etcd.mode != EtcdMode::External);
    let repair = repair.map_or(
        "",
        |_| " If its data is gone, `joinwright-agent etcd repair` removes it.",
    );
    let start = match expected.etcd.mode {
        EtcdMode::Systemd if !repair.is_empty() || expected.has_joined() => {
            format!("On {who}, read `journalctl -u etcd`. Start it only if it still has its data.{repair}")
        }
        EtcdMode::Systemd => {
            format!("On {who}, run `systemctl enable --now --no-block etcd`, and read `journalctl -u etcd`.")
        }
        _ => format!("Start etcd on {who}.{repair}"),
    };
    let (blocked_by, advice) = match trouble {
        RequestError::Connection(Reach::Failed(_)) | RequestError::Status(404, _) | RequestError::OnlyGrpc => {
            return Some(FactError::new(format!("{url} cannot be asked: {trouble}")).into());
        }
        RequestError::Connection(reach) if reach.is_blocked() => (
            Some("firewall.reachable"),
            format!(
                "If {who} is down, start or replace it. Otherwise open port {} to this node.",
                url.endpoint.port
            ),
        ),
        RequestError::Connection(_) if facts.misplaced_etcd_data().is_ok_and(Option::is_some) => (
            Some("etcd.data-dir"),
            "Do not start it before its data directory is right.".into(),
        ),
        RequestError::Connection(_) => (None, start),
        RequestError::Silent | RequestError::Closed => (
            None,
            "A member serves only once it has a quorum: start the others, and check port 2380.".into(),
        ),
        RequestError::Name(_) => (None, "Add the name to DNS.".into()),
        RequestError::Credentials(_) => (
            Some("pki.keys"),
            "Restore this host's etcd client certificate and key.".into(),
        ),
        RequestError::NotTls => (
            None,
            format!("Turn on TLS for clients on {who}, or write the URL with http."),
        ),
        RequestError::OnlyTls => (None, "Write the URL with https.".into()),
        RequestError::ServerCertificate(_) => (
            None,
            format!("Give {who} a current server certificate for this address."),
        ),
        RequestError::ClientCertificate(_) => (
            None,
            format!("Give this host a current client certificate from the CA that {who} trusts."),
        ),
        _ => (
            None,
            format!("Check that {who} runs with this cluster's etcd.conf and certificates."),
        ),
    };
    let verdict = Verdict::fail(format!("etcd on {who} does not answer"), advice).because(format!("{url}: {trouble}"));
    let verdict = verdict.citing(listed.map(|member| format!("etcd lists it as {}", member.label())));
    let is_awaited = matches!(
        trouble,
        RequestError::Closed | RequestError::Silent | RequestError::Connection(_)
    );
    let is_here = planned.is_some_and(|member| member.node.as_str() == expected.name);
    let has_quorum = facts
        .etcd_views()
        .is_ok_and(|views| views.iter().any(|(_, view)| view.has_quorum()));
    let is_peers_fault = !is_here && has_quorum && !next_step_needs_every_member(expected);
    let verdict = verdict.citing(roster.as_ref().map(|roster| roster.describe_quorum()));
    Some(Verdict {
        blocked_by,
        is_awaited,
        is_peers_fault,
        ..verdict
    })
}

/// `kubeadm init` asks every endpoint for its version, and `kubeadm join` adds a stacked member only to a healthy etcd.
fn next_step_needs_every_member(expected: &Expected) -> bool {
    let adds_a_member =
        !expected.has_joined() && expected.is_control_plane() && expected.etcd.mode == EtcdMode::Stacked;
    expected.is_about_to_found() || adds_a_member
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let answers = facts.etcd()?;
    let silent = answers.iter().filter(|answer| answer.view.is_err());
    let summary = format!(
        "{} of {} answer",
        answers.len() - silent.clone().count(),
        count(answers.len(), "endpoint")
    );
    let fine = Verdict::pass(summary).citing(silent.map(|answer| format!("{} has yet to join", answer.url)));
    let limited = answers
        .iter()
        .filter_map(|answer| Some((&answer.url, answer.view.as_ref().ok()?.gateway_trouble.as_ref()?)));
    let limited = limited.map(|(url, trouble)| {
        let advice = "Turn on `enable-grpc-gateway`, and give the server certificate the usage clientAuth. With etcd's own \
                      authentication on, use etcdctl.";
        Verdict::warn("etcd's JSON gateway is off or closed: its term is unknown, and snapshots and changes of members need it", advice)
            .because(format!("{url}: {trouble}"))
    });
    Ok(fine.unless(limited.chain(answers.iter().filter_map(|answer| problem(facts, answer)))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::samples::*;

    #[test]
    fn only_a_member_that_has_joined_must_answer() {
        let judge = CHECK.judge;
        let (one, both) = ([member("cp1", 11)], [member("cp1", 11), member("cp2", 12)]);
        says(
            judge(&given!(founder(); etcd = vec![refused(11), refused(12)])),
            Skip,
            "not been started",
        );
        says(
            judge(&given!(joined(founder()); etcd = vec![up(11, &one), refused(12)])),
            Pass,
            "has yet to join",
        );
        says(
            judge(&given!(joined(founder()); etcd = vec![up(11, &both), refused(12)])),
            Fail,
            "etcd on cp2 does not answer",
        );
        says(
            judge(&given!(control_plane(); etcd = vec![refused(11), refused(12)])),
            Fail,
            "192.0.2.11:2379: refused",
        );
    }
}
