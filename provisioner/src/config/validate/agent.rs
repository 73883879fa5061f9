//! Rules for the agent's settings.

use joinwright_model::plan::Agent;
use joinwright_model::ports::{self, When};
use joinwright_model::report::check_ids;
use joinwright_model::{Invalid, closest, suggest};

use super::firewall::includes;
use crate::config::parsed;
use crate::yaml::{At, Place, Problems, Text};

const LONGEST_REASON: usize = 500;

fn refuse_taken(port: u16, place: &Place, problems: &mut Problems) {
    if let Some(taken) = ports::TABLE
        .iter()
        .find(|row| row.when != When::Agent && includes(row.traffic, port))
    {
        problems.error(
            place,
            format!("this port is for the {}", taken.purpose),
            "Choose another.",
        );
    }
}

fn waiver(id: &str, reason: &At<Text>) -> Result<(String, String), Invalid> {
    let (known, reason): (Vec<_>, _) = (check_ids().collect(), reason.value.0.trim());
    let Some(id) = known.iter().find(|known| known.eq_ignore_ascii_case(id)) else {
        let advice = suggest(closest(id, &known), "`joinwright-agent explain` lists them.");
        return Err(Invalid::new("there is no check with this id", advice));
    };
    if reason.is_empty() || reason.len() > LONGEST_REASON {
        return Err(Invalid::new(
            "a waiver needs a reason",
            format!("Give one, in up to {LONGEST_REASON} bytes."),
        ));
    }
    Ok(((*id).to_owned(), reason.to_owned()))
}

pub fn validate(typed: Option<&parsed::Agent>, problems: &mut Problems) -> Agent {
    let mut agent = Agent::default();
    let Some(typed) = typed else { return agent };
    if let Some(port) = typed.port.at() {
        agent.port = port.value.0;
        refuse_taken(agent.port, &port.place, problems);
    }
    if let Some(metrics) = typed.metrics.at() {
        agent.metrics = metrics.value.0;
        agent
            .metrics
            .inspect(|address| refuse_taken(address.port(), &metrics.place, problems));
    }
    if let Some(place) = typed.metrics.place().or(typed.port.place())
        && agent.metrics.is_some_and(|address| address.port() == agent.port)
    {
        problems.error(
            place,
            "the agent's port and that of its metrics are the same",
            "Move one of them.",
        );
    }
    agent.interval_seconds = typed
        .interval
        .get()
        .map_or(agent.interval_seconds, |interval| interval.0.as_secs());
    for (id, reason) in typed.waive.entries() {
        agent.waive.extend(problems.accept(&reason.place, waiver(id, reason)));
    }
    agent
}
