//! Checks that the API server and Calico are configured with the endpoints of etcd's current members.

use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;

use super::common::skip_until_etcd_starts;
use crate::checks::drift::CONVERGE_ADVICE;
use crate::checks::prelude::*;
use crate::etcd::cluster_status::ClusterStatus;
use crate::etcd::endpoint_status::EndpointReply;
use crate::etcd::{Id, Member, parse_urls};
use crate::facts::etcd::clients::EtcdClient;
use crate::facts::expected::ExpectedState;
use crate::kube::kubeadm::MANIFESTS_DIR;

pub const CHECK: Check = Check {
    id: "etcd.clients",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The API server and Calico list etcd's current members",
    why: "The API server has its own list of etcd endpoints, in `--etcd-servers`, and so does Calico if it stores its \
          data in etcd. Nothing updates these lists when members are added or removed. A client whose list is \
          incomplete can lose its connection while etcd still has a quorum. With stacked etcd, it is correct for an \
          API server to list only the member on its own host.",
    fix: "For the API server, list the current members in the cluster file, render, and run `joinwright-agent \
          converge BUNDLE` on each control plane. Without a cluster file, or for Calico, edit the line that the \
          finding names. For the API server, then also edit the kubeadm-config ConfigMap, because `kubeadm upgrade` \
          writes the manifest again from it.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate),
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let clients = facts.etcd_clients()?;
    if clients.is_empty() {
        return Ok(Verdict::skip("nothing on this host lists etcd's endpoints"));
    }

    let matcher = MemberMatcher {
        facts,
        cluster: facts.etcd_cluster_status()?,
        replies: facts.etcd_replies()?,
    };
    let evidence = clients
        .iter()
        .map(|client| format!("{} has {}", client.location, join(&client.urls, ",")));
    let problems = clients
        .iter()
        .filter_map(|client| check_client(facts, &matcher, client));
    Ok(Verdict::pass("no list of endpoints conflicts with etcd's members")
        .with_evidence_lines(evidence)
        .or_worst_of(problems))
}

/// Compares one client's list of endpoints with etcd's members.
fn check_client(facts: &Facts, matcher: &MemberMatcher<'_>, client: &EtcdClient) -> Option<Verdict> {
    let EtcdClient { name, location, urls } = client;
    if lists_only_local_stacked_member(facts, urls) || !matcher.can_compare(urls) {
        return None;
    }

    let bundle_members = &facts.expected.etcd.members;
    let is_in_bundle = |url: &EtcdUrl| bundle_members.iter().any(|member| member.client_url == *url);
    let unknown_urls: Vec<_> = urls
        .iter()
        .filter(|url| matcher.member_at(url).is_none() && !is_in_bundle(url))
        .collect();
    let started_voters: Vec<_> = matcher
        .cluster
        .voters()
        .map(|voter| &voter.member)
        .filter(|member| member.has_started())
        .collect();
    let missing_members: Vec<_> = started_voters
        .iter()
        .filter(|member| urls.iter().all(|url| matcher.member_at(url) != Some(member.id)))
        .collect();
    if unknown_urls.is_empty() && missing_members.is_empty() {
        return None;
    }

    let advice = advice_for_client(&facts.expected, client, &started_voters);
    let mut verdict = if missing_members.len() == started_voters.len() {
        Verdict::fail(format!("{name} lists none of etcd's members"), advice)
    } else {
        Verdict::warn(
            format!("the endpoints that {name} lists differ from etcd's members"),
            advice,
        )
    };
    for url in unknown_urls {
        verdict = verdict.with_evidence(format!("{location} has {url}, which is not a member"));
    }
    for member in missing_members {
        verdict = verdict.with_evidence(format!("{location} lacks {}", member.label()));
    }
    Some(verdict)
}

/// Whether the list has only this host's stacked member, which is how kubeadm configures the API server.
fn lists_only_local_stacked_member(facts: &Facts, urls: &[EtcdUrl]) -> bool {
    facts.expected.etcd.mode == EtcdMode::Stacked
        && !urls.is_empty()
        && urls
            .iter()
            .all(|url| url.endpoint.is_loopback() || facts.is_on_this_host(url))
}

fn advice_for_client(expected: &ExpectedState, client: &EtcdClient, voters: &[&Member]) -> String {
    let bundle_members = &expected.etcd.members;
    let is_in_bundle = |voter: &&Member| {
        bundle_members
            .iter()
            .any(|member| voter.has_client_url(&member.client_url))
    };
    // If the client is the API server's static pod and the bundle has every voter, `converge` can write the correct list
    // into the manifest.
    if client.location.path.starts_with(MANIFESTS_DIR)
        && voters.iter().all(is_in_bundle)
        && expected.etcd.mode == EtcdMode::Systemd
        && expected.has_bundle()
    {
        return CONVERGE_ADVICE.to_owned();
    }

    let urls = voters.iter().filter_map(|member| member.client_urls.first());
    format!("Set the list of endpoints to {}.", join(urls, ","))
}

/// Works out which member an endpoint's URL leads to.
struct MemberMatcher<'a> {
    facts: &'a Facts,
    cluster: ClusterStatus,
    replies: &'a [EndpointReply],
}

impl MemberMatcher<'_> {
    /// Finds the member at `url`. It tries, in order: the member that advertises the URL, the member that answered
    /// there, and for a loopback URL this host's member.
    fn member_at(&self, url: &EtcdUrl) -> Option<Id> {
        if let Some(member) = self.cluster.members().find(|member| member.has_client_url(url)) {
            return Some(member.id);
        }
        if let Some(reply) = self.replies.iter().find(|reply| reply.url == *url)
            && let Ok(status) = &reply.status
        {
            return Some(status.member_id);
        }

        let local_member = self.facts.etcd_data().ok()?.stored_ids?.member;
        if url.endpoint.is_loopback() {
            Some(local_member)
        } else {
            None
        }
    }

    /// Whether `urls` can be compared with the members. That is impossible if the client and etcd may use different
    /// names or addresses for the same host.
    fn can_compare(&self, urls: &[EtcdUrl]) -> bool {
        if urls.iter().any(|url| self.may_be_alias(url)) {
            return false;
        }
        let members_use_dns_names = self
            .cluster
            .members()
            .flat_map(|member| parse_urls(&member.client_urls))
            .any(|url| url.endpoint.address().is_none());
        !members_use_dns_names || urls.iter().all(|url| self.member_at(url).is_some())
    }

    /// Whether `url` may be another name for a member, or a load balancer in front of the members. No member advertises
    /// such a URL. It is a DNS name, or an address at which a member answered.
    fn may_be_alias(&self, url: &EtcdUrl) -> bool {
        let is_dns_name = url.endpoint.address().is_none();
        (is_dns_name || self.member_at(url).is_some())
            && !url.endpoint.is_loopback()
            && self.cluster.members().all(|member| !member.has_client_url(url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::fixtures::*;

    /// Evaluates the check for a client that lists `hosts`. The members are 192.0.2.11 and 192.0.2.12.
    fn check_list(hosts: &[&str]) -> FactResult<Verdict> {
        let client = EtcdClient {
            name: "Calico",
            location: file_line("env", 3),
            urls: parse_urls(hosts.iter().map(|host| format!("https://{host}:2379"))),
        };
        let replies = replies_with_live_members(&voters(2), &[11, 12]);
        evaluate(&given!(control_plane(); etcd_replies = replies, etcd_clients = vec![client]))
    }

    #[test]
    fn a_list_of_endpoints_is_compared_with_the_members() {
        assert_verdict(check_list(&["192.0.2.11", "192.0.2.12"]), Pass, "env:3 has");
        assert_verdict(check_list(&["127.0.0.1"]), Pass, "");
        assert_verdict(check_list(&["etcd.example"]), Pass, "");
        assert_verdict(check_list(&["192.0.2.11"]), Warn, "env:3 lacks cp2 (c)");
        assert_verdict(
            check_list(&["192.0.2.11", "192.0.2.12", "192.0.2.99"]),
            Warn,
            "192.0.2.99:2379, which is not a member",
        );
        assert_verdict(check_list(&["192.0.2.99"]), Fail, "lists none");
    }
}
