//! Validates the `agent` section.

use joinwright_model::plan::Agent;
use joinwright_model::ports::{self, PortCondition};
use joinwright_model::report::check_ids;
use joinwright_model::url::Url;
use joinwright_model::{InvalidValue, closest_match, did_you_mean_or};

use super::duplicates::report_duplicates;
use crate::config::cluster::AgentSource;
use crate::config::parsed;
use crate::yaml::{Located, Location, Problems};

const MAX_WAIVER_REASON_BYTES: usize = 500;

/// Returns the agent's settings, with defaults for those that are not set.
pub fn validate(section: Option<&parsed::Agent>, problems: &mut Problems) -> Agent {
    let mut agent = Agent::default();
    let Some(section) = section else { return agent };

    if let Some(port) = section.port.located() {
        agent.port = port.0;
        check_port_is_not_reserved(agent.port, &port.location, problems);
    }
    if let Some(metrics) = section.metrics.located() {
        agent.metrics = metrics.0;
        if let Some(address) = agent.metrics {
            check_port_is_not_reserved(address.port(), &metrics.location, problems);
        }
    }
    if let Some(location) = section.metrics.location().or(section.port.location())
        && agent.metrics.is_some_and(|address| address.port() == agent.port)
    {
        problems.add_error(
            location,
            "agent.port and agent.metrics use the same port",
            "Change one of them.",
        );
    }

    if let Some(interval) = section.interval.get() {
        agent.interval_seconds = interval.0.as_secs();
    }
    for (check_id, reason) in section.waive.entries() {
        let waiver = validate_waiver(check_id, reason.as_str());
        if let Some((check_id, reason)) = problems.ok_or_report(&reason.location, waiver) {
            agent.waive.insert(check_id, reason);
        }
    }
    agent
}

/// Reports a port that Kubernetes, etcd or a network plugin may use.
fn check_port_is_not_reserved(port: u16, location: &Location, problems: &mut Problems) {
    let conflict = ports::PORT_TABLE.iter().find(|known_port| {
        let is_agents_own_port = known_port.condition == PortCondition::AgentPortKnown;
        !is_agents_own_port && known_port.traffic.includes_tcp_port(port)
    });
    if let Some(known_port) = conflict {
        let message = format!("this port is reserved for the {}", known_port.purpose);
        problems.add_error(location, message, "Choose another port.");
    }
}

/// Validates an entry of `agent.waive`, with which the user accepts a check's findings. Returns the check's id in its
/// usual spelling, and the trimmed reason.
fn validate_waiver(check_id: &str, reason: &str) -> Result<(String, String), InvalidValue> {
    let known_ids: Vec<_> = check_ids().collect();
    let Some(known_id) = known_ids.iter().find(|id| id.eq_ignore_ascii_case(check_id)) else {
        let advice = did_you_mean_or(
            closest_match(check_id, &known_ids),
            "`joinwright-agent explain` lists the checks.",
        );
        return Err(InvalidValue::new("there is no check with this id", advice));
    };

    let reason = reason.trim();
    if reason.is_empty() || reason.len() > MAX_WAIVER_REASON_BYTES {
        return Err(InvalidValue::new(
            format!("a waiver needs a reason of up to {MAX_WAIVER_REASON_BYTES} bytes"),
            "Say briefly why you accept this check's findings.",
        ));
    }
    Ok(((*known_id).to_owned(), reason.to_owned()))
}

/// Returns the items of `agent.source`, sorted by architecture. The one without an architecture comes last.
pub fn validate_sources(section: Option<&parsed::Agent>, problems: &mut Problems) -> Vec<AgentSource> {
    let Some(section) = section else { return Vec::new() };
    let items = section.source.items();
    let arch_of = |source: &parsed::AgentSource| source.arch.get().map(|arch| arch.0);

    let architectures = items
        .iter()
        .filter(|item| !item.arch.is_invalid())
        .map(|item| (arch_of(item), &item.location));
    let advice = "Give each source its own `arch`.";
    report_duplicates(architectures, "architecture", advice, problems);

    let mut sources = Vec::new();
    for item in items {
        let Some(url) = item.url.located() else { continue };
        check_source_url(url, problems);
        if let Some(sha256) = item.sha256.get() {
            sources.push(AgentSource {
                url: url.value.clone(),
                sha256: sha256.0.clone(),
                arch: arch_of(item),
            });
        }
    }
    sources.sort_by_key(|source| (source.arch.is_none(), source.arch));
    sources
}

fn check_source_url(url: &Located<Url>, problems: &mut Problems) {
    const ARCHIVE_EXTENSIONS: [&str; 6] = [".gz", ".tgz", ".deb", ".rpm", ".zip", ".xz"];
    let path = url.path();
    if ARCHIVE_EXTENSIONS.iter().any(|extension| path.ends_with(extension)) {
        problems.add_error(
            &url.location,
            "this is an archive or a package, and not the program itself",
            "Use the URL of the release's joinwright-agent-VERSION-linux-ARCH, which has no file extension.",
        );
    }
}
