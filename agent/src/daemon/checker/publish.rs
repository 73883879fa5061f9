//! The Node's condition and its events, for `kubectl describe node`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use joinwright_model::join;
use joinwright_model::report::{Finding, Report, Status};
use time::OffsetDateTime;

use super::damping::Change;
use crate::facts::Facts;
use crate::host::network::https::RequestError;
use crate::kube::api::nodes;
use crate::kube::api::nodes::{Condition, Event, Node};

const CONDITION: &str = "JoinwrightProblem";
/// Older ones are dropped while the API server is down.
const MOST_WAITING: usize = 20;
const LONGEST_MESSAGE: usize = 1000;

/// The lock is held while writing, so that no round overwrites the condition that says the service has stopped.
#[derive(Clone, Default)]
pub struct Publisher(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    waiting: VecDeque<Event>,
    has_complained: bool,
    is_stopped: bool,
}

pub fn in_full(finding: &Finding) -> String {
    let line = join(
        [&finding.summary].into_iter().chain(finding.evidence.iter().take(3)),
        "; ",
    );
    let line = finding
        .advice
        .as_ref()
        .map_or(line.clone(), |advice| format!("{line}. {advice}"));
    joinwright_common::output::printable(&line).replace('\n', "\\n")
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_MESSAGE)].to_owned()
}

fn condition(report: &Report) -> Condition {
    let (status, reason) = match report.status {
        Status::Fail => ("True", "CheckFailed"),
        Status::Unknown => ("Unknown", "CheckUnknown"),
        Status::Warn => ("False", "CheckWarned"),
        Status::Pass | Status::Skip => ("False", "ChecksPassed"),
    };
    let gravest = report
        .findings
        .iter()
        .filter(|it| it.status == report.status && it.status > Status::Pass);
    // No evidence, whose figures change from round to round, and would have every node write each time.
    let message = Some(join(gravest.map(|it| format!("{}: {}", it.id, it.summary)), "; ")).filter(|it| !it.is_empty());
    let message = shortened(message.as_deref().unwrap_or("no check fails"));
    Condition {
        kind: CONDITION.into(),
        status: status.into(),
        reason: reason.into(),
        message,
    }
}

fn event(Change { finding, .. }: &Change) -> Option<Event> {
    let reason = match finding.status {
        Status::Fail => "CheckFailed",
        Status::Unknown => "CheckUnknown",
        Status::Warn => "CheckWarned",
        Status::Pass => "CheckPassed",
        Status::Skip => return None,
    };
    let message = shortened(&format!("{}: {}", finding.id, in_full(finding)));
    Some(Event {
        is_warning: finding.status > Status::Pass,
        reason,
        message,
        time: OffsetDateTime::now_utc(),
    })
}

impl Publisher {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn publish(&self, facts: &Facts, report: &Report, changes: &[Change]) {
        let mut state = self.state();
        if !state.is_stopped {
            state.publish(facts, condition(report), changes);
        }
    }

    /// Sets the condition to `Unknown`, and publishes nothing after that.
    pub fn stop(&self, facts: &Facts) {
        let mut state = self.state();
        state.is_stopped = true;
        let stopped = Condition {
            kind: CONDITION.into(),
            status: "Unknown".into(),
            reason: "AgentStopped".into(),
            message: "joinwright-agent has stopped, so this node is not being checked".into(),
        };
        if matches!(facts.own_node(), Ok(Err(_))) {
            log::warn!("the Node cannot be read, so its condition {CONDITION} keeps its last value");
        }
        state.publish(facts, stopped, &[]);
    }
}

impl State {
    fn send(&mut self, facts: &Facts, node: &Node, wanted: Option<Condition>) -> Result<(), String> {
        let api = facts.kubelet_client().map_err(|unread| unread.reason)?;
        let sent = api.call(async |client| {
            if let Some(wanted) = &wanted {
                nodes::set_condition(client, node, wanted).await?;
            }
            while let Some(event) = self.waiting.front() {
                nodes::record(client, &node.name, event).await?;
                self.waiting.pop_front();
            }
            Ok::<_, RequestError>(())
        });
        sent.map_err(|error| error.to_string())?
            .map_err(|trouble| trouble.to_string())
    }

    fn publish(&mut self, facts: &Facts, condition: Condition, changes: &[Change]) {
        if !facts.expected.has_joined() || !facts.expected.roles.runs_kubelet() {
            return;
        }
        self.waiting.extend(changes.iter().filter_map(event));
        self.waiting.drain(..self.waiting.len().saturating_sub(MOST_WAITING));
        // That the Node cannot be read is a finding already.
        let Ok(Ok(Some(node))) = facts.own_node() else { return };
        let is_own = facts
            .expected
            .addresses
            .iter()
            .any(|address| node.addresses.contains(address));
        let wanted = Some(condition).filter(|wanted| is_own && node.condition(CONDITION) != Some(wanted));
        if wanted.is_some() || !self.waiting.is_empty() {
            let sent = self.send(facts, node, wanted);
            if let (Err(why), false) = (&sent, self.has_complained) {
                log::warn!("cannot publish to the Node: {why}");
            }
            self.has_complained = sent.is_err();
        }
    }
}
