//! Publishes the results of the checks as a condition and as events on the Node, for `kubectl describe node`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use joinwright_common::output::escape_control_characters;
use joinwright_model::report::{Finding, Report, Status};
use time::OffsetDateTime;

use super::damping::StatusChange;
use crate::facts::Facts;
use crate::host::network::request_error::RequestError;
use crate::kube::client;
use crate::kube::objects::{Condition, Event, Node};

const CONDITION_TYPE: &str = "JoinwrightProblem";
/// How many events are kept while the API server is down. Older ones are dropped.
const MAX_PENDING_EVENTS: usize = 20;
const MAX_MESSAGE_BYTES: usize = 1000;
/// How many lines of a finding's evidence an event or a journal entry quotes.
const MAX_EVIDENCE_LINES: usize = 3;

/// Writes to this host's Node. Clones share the same state.
///
/// The mutex is held during each write, so that a run of the checks cannot overwrite the condition that
/// [`Self::publish_agent_stopped`] has set.
#[derive(Clone, Default)]
pub struct Publisher(Arc<Mutex<PublisherState>>);

#[derive(Default)]
struct PublisherState {
    /// The events that have not been sent yet, oldest first.
    pending_events: VecDeque<Event>,
    /// Whether the last write failed. Only the first of several failures in a row is logged.
    has_last_write_failed: bool,
    is_stopped: bool,
}

impl Publisher {
    fn lock(&self) -> MutexGuard<'_, PublisherState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets the condition from `report`, and records an event for each of `changes`.
    pub fn publish(&self, facts: &Facts, report: &Report, changes: &[StatusChange]) {
        let mut state = self.lock();
        if !state.is_stopped {
            state.publish(facts, condition_for(report), changes);
        }
    }

    /// Sets the condition to `Unknown`. Nothing is published after that.
    pub fn publish_agent_stopped(&self, facts: &Facts) {
        let mut state = self.lock();
        state.is_stopped = true;

        if matches!(facts.own_node(), Ok(Err(_))) {
            log::warn!("the Node cannot be read, so its condition {CONDITION_TYPE} keeps its last value");
        }
        let condition = Condition {
            kind: CONDITION_TYPE.into(),
            status: "Unknown".into(),
            reason: "AgentStopped".into(),
            message: "joinwright-agent has stopped, so this node is not being checked".into(),
        };
        state.publish(facts, condition, &[]);
    }
}

impl PublisherState {
    /// Queues the events, and writes to the Node if its condition differs or an event is pending.
    fn publish(&mut self, facts: &Facts, condition: Condition, changes: &[StatusChange]) {
        let expected = &facts.expected;
        if !expected.has_joined() || !expected.roles.runs_kubelet() {
            return;
        }

        self.pending_events.extend(changes.iter().filter_map(event_for));
        while self.pending_events.len() > MAX_PENDING_EVENTS {
            self.pending_events.pop_front();
        }

        // Stop if the API server was not asked, did not answer, or has no such Node. A check already reports that.
        let Ok(Ok(Some(node))) = facts.own_node() else {
            return;
        };
        // A Node with this name and other addresses belongs to another host, whose condition must stay.
        let is_this_hosts_node = expected
            .addresses
            .iter()
            .any(|address| node.addresses.contains(address));
        let new_condition = if is_this_hosts_node && node.condition(CONDITION_TYPE) != Some(&condition) {
            Some(condition)
        } else {
            None
        };
        if new_condition.is_none() && self.pending_events.is_empty() {
            return;
        }

        let written = self.write_to_node(facts, node, new_condition);
        if let Err(reason) = &written
            && !self.has_last_write_failed
        {
            log::warn!("cannot update the Node's condition and events: {reason}");
        }
        self.has_last_write_failed = written.is_err();
    }

    /// Sets the condition, if one is given, and sends the pending events. An event stays pending until it is sent.
    fn write_to_node(&mut self, facts: &Facts, node: &Node, condition: Option<Condition>) -> Result<(), String> {
        let api = facts.kubelet_client().map_err(|error| error.reason)?;
        let result = api.call(async |client| {
            if let Some(condition) = &condition {
                client::set_node_condition(client, node, condition).await?;
            }
            while let Some(event) = self.pending_events.front() {
                client::create_node_event(client, &node.name, event).await?;
                self.pending_events.pop_front();
            }
            Ok::<_, RequestError>(())
        });

        let request_result = result.map_err(|error| error.to_string())?;
        request_result.map_err(|error| error.to_string())
    }
}

/// Builds the condition. Its message lists the findings that have the report's worst status.
fn condition_for(report: &Report) -> Condition {
    let (status, reason) = match report.status {
        Status::Fail => ("True", "CheckFailed"),
        Status::Unknown => ("Unknown", "CheckUnknown"),
        Status::Warn => ("False", "CheckWarned"),
        Status::Pass | Status::Skip => ("False", "ChecksPassed"),
    };

    // The evidence is left out. Its figures change from run to run, which would make every node write every time.
    let worst_problems: Vec<_> = report
        .findings
        .iter()
        .filter(|finding| finding.status == report.status && finding.status > Status::Pass)
        .map(|finding| format!("{}: {}", finding.id, finding.summary))
        .collect();
    let message = if worst_problems.is_empty() {
        "no check fails".to_owned()
    } else {
        truncate_message(&worst_problems.join("; "))
    };

    Condition {
        kind: CONDITION_TYPE.into(),
        status: status.into(),
        reason: reason.into(),
        message,
    }
}

/// Builds the event for a change of status. A check that is skipped gets none.
fn event_for(change: &StatusChange) -> Option<Event> {
    let finding = &change.finding;
    let reason = match finding.status {
        Status::Fail => "CheckFailed",
        Status::Unknown => "CheckUnknown",
        Status::Warn => "CheckWarned",
        Status::Pass => "CheckPassed",
        Status::Skip => return None,
    };
    Some(Event {
        is_warning: finding.status > Status::Pass,
        reason,
        message: truncate_message(&format!("{}: {}", finding.id, format_on_one_line(finding))),
        time: OffsetDateTime::now_utc(),
    })
}

/// Formats a finding's summary, its first lines of evidence and its advice as one line.
pub fn format_on_one_line(finding: &Finding) -> String {
    let mut line = finding.summary.clone();
    for evidence in finding.evidence.iter().take(MAX_EVIDENCE_LINES) {
        line += &format!("; {evidence}");
    }
    if let Some(advice) = &finding.advice {
        line += &format!(". {advice}");
    }
    escape_control_characters(&line).replace('\n', "\\n")
}

fn truncate_message(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned()
}
