use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;

use crate::checks::drift::settings::rewriting_the_control_plane;
use crate::checks::prelude::*;
use crate::etcd::parse_urls;
use crate::etcd::roster::ClusterStatus;
use crate::facts::etcd::clients::Client;
use crate::kube::kubeadm::MANIFESTS;

pub const CHECK: Check = Check {
    id: "etcd.clients",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Slow,
    title: "The API server and Calico list etcd's members",
    why: "Each keeps its own list, which nothing updates when members come and go. A short list fails while etcd still has \
          its quorum. An API server beside a stacked member rightly lists only that one.",
    fix: "Edit the line that is named. For the API server, also edit the kubeadm-config ConfigMap, from which \
           `kubeadm upgrade` writes the manifest again.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge),
};

fn problem(facts: &Facts, roster: &ClusterStatus, Client { name, place, urls }: &Client) -> Fact<Option<Verdict>> {
    let (etcd, answers) = (&facts.expected.etcd, facts.etcd()?);
    let is_beside =
        |url: &EtcdUrl| etcd.mode == EtcdMode::Stacked && (url.endpoint.is_loopback() || facts.is_here(url));
    if !urls.is_empty() && urls.iter().all(is_beside) {
        return Ok(None);
    }
    let own = || Some(facts.etcd_data().ok()?.stored?.member);
    let behind = |url: &EtcdUrl| {
        let answered = || {
            Some(
                answers
                    .iter()
                    .find(|answer| answer.url == *url)?
                    .view
                    .as_ref()
                    .ok()?
                    .member,
            )
        };
        let listed = roster
            .members()
            .find(|member| member.serves(url))
            .map(|member| member.id);
        listed
            .or_else(answered)
            .or_else(|| own().filter(|_| url.endpoint.is_loopback()))
    };
    let is_planned = |url: &EtcdUrl| etcd.members.iter().any(|member| member.client_url == *url);
    // A name may stand for any member, or for a balancer in front of all.
    let is_alias = |url: &EtcdUrl| {
        let spelled_otherwise = url.endpoint.address().is_none() || behind(url).is_some();
        spelled_otherwise && !url.endpoint.is_loopback() && roster.members().all(|member| !member.serves(url))
    };
    let members_have_names = roster
        .members()
        .flat_map(|member| parse_urls(&member.client_urls))
        .any(|url| url.endpoint.address().is_none());
    if urls.iter().any(is_alias) || (members_have_names && urls.iter().any(|url| behind(url).is_none())) {
        return Ok(None);
    }
    let strangers: Vec<_> = urls
        .iter()
        .filter(|url| behind(url).is_none() && !is_planned(url))
        .collect();
    let voters: Vec<_> = roster
        .voters()
        .map(|seat| &seat.member)
        .filter(|member| member.has_started())
        .collect();
    let missing: Vec<_> = voters
        .iter()
        .filter(|member| urls.iter().all(|url| behind(url) != Some(member.id)))
        .collect();
    let is_rendered = place.path.starts_with(MANIFESTS)
        && voters
            .iter()
            .all(|it| etcd.members.iter().any(|own| it.serves(&own.client_url)));
    let advice = if is_rendered && etcd.mode == EtcdMode::Systemd && facts.expected.has_bundle() {
        rewriting_the_control_plane()
    } else {
        format!(
            "Set the list to {}.",
            join(voters.iter().filter_map(|member| member.client_urls.first()), ",")
        )
    };
    let lists_none = missing.len() == voters.len();
    let summary = format!(
        "{name} lists {} etcd's members",
        if lists_none { "none of" } else { "other endpoints than" }
    );
    Ok((!strangers.is_empty() || !missing.is_empty()).then(|| {
        Verdict::fail_or_warn(lists_none, summary, advice)
            .citing(
                strangers
                    .iter()
                    .map(|url| format!("{place} has {url}, which is no member")),
            )
            .citing(missing.iter().map(|member| format!("{place} lacks {}", member.label())))
    }))
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let clients = facts.etcd_clients()?;
    if clients.is_empty() {
        return Ok(Verdict::skip("nothing on this host lists etcd's endpoints"));
    }
    let roster = facts.roster()?;
    let lists = clients
        .iter()
        .map(|client| format!("{} has {}", client.place, join(&client.urls, ",")));
    let problems = clients
        .iter()
        .filter_map(|client| Verdict::of_part(problem(facts, &roster, client)));
    Ok(Verdict::pass("no list contradicts etcd's members")
        .citing(lists)
        .unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::samples::*;

    fn with(hosts: &[&str]) -> Fact<Verdict> {
        let client = Client {
            name: "Calico",
            place: place("env", 3),
            urls: parse_urls(hosts.iter().map(|host| format!("https://{host}:2379"))),
        };
        judge(&given!(control_plane(); etcd = answers(&voters(2), &[11, 12]), etcd_clients = vec![client]))
    }

    #[test]
    fn a_list_is_held_against_the_members() {
        says(with(&["192.0.2.11", "192.0.2.12"]), Pass, "env:3 has");
        says(with(&["127.0.0.1"]), Pass, "");
        says(with(&["etcd.example"]), Pass, "");
        says(with(&["192.0.2.11"]), Warn, "env:3 lacks cp2 (c)");
        says(
            with(&["192.0.2.11", "192.0.2.12", "192.0.2.99"]),
            Warn,
            "192.0.2.99:2379, which is no member",
        );
        says(with(&["192.0.2.99"]), Fail, "lists none");
    }
}
