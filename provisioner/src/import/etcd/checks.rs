//! Checks the settings of each imported etcd member, and whether the members agree with each other.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use joinwright_model::etcd::{ConfigProblem, ProblemTopic};
use joinwright_model::net::EtcdUrl;
use joinwright_model::report::Status::{Fail, Warn};
use joinwright_model::{join, ports};

use super::urls::{ADVERTISE_CLIENT_URLS_FLAG, ADVERTISE_PEER_URLS_FLAG, non_local_host_in_url};
use crate::import::findings::{
    DISAGREEMENT, ETCD_CONFIG, ETCD_DUPLICATE_SETTINGS, ETCD_INITIAL_CLUSTER, ETCD_MEMBER_INCOMPATIBLE, ETCD_TLS,
    ETCD_URLS, Findings,
};
use crate::import::state::{DEFAULT_ETCD_MINOR, EtcdMember, is_placeholder};

/// Reports the member's settings that are unfilled placeholders, or that etcd would refuse or ignore.
pub fn check_settings(member: &EtcdMember, findings: &mut Findings) {
    let mut placeholder_locations = Vec::new();
    // In a static pod, `$(NAME)` is not a mistake: the kubelet fills it in.
    if !member.is_static_pod() {
        for (flag, value) in member.config.settings() {
            if is_placeholder(&value.text) {
                findings.add_placeholder(&value.location, flag);
                placeholder_locations.push(&value.location);
            }
        }
    }

    // Check the settings as for a first start, which is the only time that etcd reads `initial-cluster`.
    let is_first_start = true;
    let mut problems = member.config.find_problems(is_first_start);
    problems.extend(member.config.harmless_problems.iter().cloned());
    for problem in problems {
        let is_about_placeholder = problem
            .locations
            .iter()
            .any(|location| placeholder_locations.contains(&location));
        if !is_about_placeholder {
            report_problem(member, problem, findings);
        }
    }
}

/// Adds a problem in the member's settings to the finding for its topic.
fn report_problem(member: &EtcdMember, mut problem: ConfigProblem, findings: &mut Findings) {
    let finding_type = match problem.topic {
        ProblemTopic::InitialCluster => ETCD_INITIAL_CLUSTER,
        ProblemTopic::Urls => ETCD_URLS,
        ProblemTopic::Tls => ETCD_TLS,
        ProblemTopic::Duplicates => ETCD_DUPLICATE_SETTINGS,
        ProblemTopic::Other => ETCD_CONFIG,
    };

    let mut message = problem.summary;
    if problem.topic == ProblemTopic::Other {
        // Only a static pod names its release of etcd. For other members, say which release was assumed.
        if !member.is_static_pod() {
            message += &format!(" (assuming etcd 3.{DEFAULT_ETCD_MINOR})");
        }
        // This finding covers unrelated problems, so each line carries its own advice.
        message += &format!(". {}", problem.advice);
    }

    problem.locations.dedup();
    findings.add(finding_type, problem.status, join(&problem.locations, ", "), message);
}

/// Reports the members whose `initial-cluster` differs from the one that most members have.
///
/// Only the members that started the etcd cluster are compared. A member that joined later has a different list for a
/// good reason: it lists the members at the time when it joined.
pub fn compare_initial_clusters(members: &[EtcdMember], findings: &mut Findings) {
    let mut locations_by_list: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for member in members.iter().filter(|member| is_initial_member(member)) {
        let locations = locations_by_list.entry(member.initial_cluster()).or_default();
        locations.push(member.location_of("initial-cluster"));
    }

    let most_common = locations_by_list
        .iter()
        .max_by_key(|(list, locations)| (locations.len(), list.len()));
    let Some((common_list, common_locations)) = most_common else {
        return;
    };
    for (list, locations) in locations_by_list.iter().filter(|(list, _)| *list != common_list) {
        let differing_names: BTreeSet<_> = list.symmetric_difference(common_list).map(|(name, _)| name).collect();
        let message = format!(
            "initial-cluster differs from the one at {} in the entries for {}",
            join(common_locations, " and "),
            join(differing_names, ", ")
        );
        findings.add(ETCD_INITIAL_CLUSTER, Fail, join(locations, ", "), message);
    }
}

/// Whether the member is configured to start a new etcd cluster, and is not a static pod.
fn is_initial_member(member: &EtcdMember) -> bool {
    !member.is_static_pod()
        && member.config.get("initial-cluster").is_some()
        && member.config.text("initial-cluster-state") != Some("existing")
}

/// Warns of each setting that one member has and another lacks. Static pods are not compared.
pub fn compare_custom_settings(members: &[EtcdMember], findings: &mut Findings) {
    let members: Vec<_> = members.iter().filter(|member| !member.is_static_pod()).collect();
    let all_settings: BTreeMap<_, _> = members.iter().flat_map(|member| member.custom_settings()).collect();

    for (flag, value) in all_settings {
        for member in &members {
            if member.config.get(flag).is_none() {
                let message = format!("this etcd member does not set {flag}, but {} does", value.location);
                findings.add(DISAGREEMENT, Warn, &member.input.file.path, message);
            }
        }
    }
}

/// Warns if the member's advertised URLs differ from those that joinwright would render.
///
/// A rendered URL has https, the member's IP address and etcd's usual port.
pub fn check_advertised_urls(member: &EtcdMember, findings: &mut Findings) {
    let address = advertised_address(member);

    let peer_urls = member.config.list(ADVERTISE_PEER_URLS_FLAG);
    let peer_urls_match = if peer_urls.is_empty() {
        // A file that was not imported may set them. Otherwise etcd's default applies, which does not match.
        member.config.may_have_unread_settings
    } else {
        peer_urls
            .iter()
            .all(|url| is_https_url_at(url, address, ports::ETCD_PEER))
    };
    if !peer_urls_match {
        warn_of_incompatible_url(member, ADVERTISE_PEER_URLS_FLAG, ports::ETCD_PEER, findings);
    }

    let client_urls = member.config.list(ADVERTISE_CLIENT_URLS_FLAG);
    let client_urls_match = client_urls
        .iter()
        .filter(|url| non_local_host_in_url(url).is_some())
        .all(|url| is_https_url_at(url, address, ports::ETCD_CLIENT));
    if !client_urls_match {
        warn_of_incompatible_url(member, ADVERTISE_CLIENT_URLS_FLAG, ports::ETCD_CLIENT, findings);
    }
}

/// Returns the first IP address in the member's advertised URLs, except loopback and wildcard addresses.
fn advertised_address(member: &EtcdMember) -> Option<IpAddr> {
    let mut urls = member.config.list(ADVERTISE_PEER_URLS_FLAG);
    urls.extend(member.config.list(ADVERTISE_CLIENT_URLS_FLAG));
    urls.into_iter()
        .filter_map(non_local_host_in_url)
        .find_map(|host| host.trim_matches(['[', ']']).parse().ok())
}

/// Whether `url` is `https://ADDRESS:PORT`. It is false if `address` is `None`.
fn is_https_url_at(url: &str, address: Option<IpAddr>, port: u16) -> bool {
    address.is_some_and(|address| url.parse().ok() == Some(EtcdUrl::https(address, port)))
}

fn warn_of_incompatible_url(member: &EtcdMember, flag: &str, port: u16, findings: &mut Findings) {
    let name = member.name().unwrap_or_else(|_| "this member".to_owned());
    let message = format!("{flag} of {name} must be https://ADDRESS:{port}, with the node's IP address");
    findings.add(ETCD_MEMBER_INCOMPATIBLE, Warn, member.location_of(flag), message);
}
