//! This node's turn under the cluster's lease, which the control planes' agents keep.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::health::STEP_TIMEOUT;
use crate::facts::expected::ExpectedState;
use crate::kube::rollout::{RolloutFailure, TurnReply, TurnRequest};
use crate::peer::protocol::TURN_ROUTE;
use crate::retry::{Retry, RetryError};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
/// How long a failure from before this run is waited out. Its node may be about to run `converge` again.
const EARLIER_FAILURE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the end of a turn is retried, as while an API server starts.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(60);

/// How long the API may be down while another node restarts the only API server, or one of two etcd members.
const RESTART_TIME: Duration = Duration::from_secs(90);

pub struct Turn {
    expected: ExpectedState,
    /// Set while this node has the turn. Dropping it stops the thread that renews the turn.
    renewals: Option<mpsc::Sender<()>>,
    /// The time of the first reply, and the failure that it reported.
    first_reply: Option<(Instant, Option<RolloutFailure>)>,
    /// When the latest reply came or, before the first, when the run began.
    last_reply_time: Instant,
    was_other_node_at_work: bool,
}

pub fn send(expected: &ExpectedState, request: &TurnRequest) -> Result<TurnReply, RetryError> {
    expected.control_plane_agents()?.request_any(TURN_ROUTE, request)
}

impl Turn {
    pub fn new(expected: ExpectedState) -> Self {
        Self {
            expected,
            renewals: None,
            first_reply: None,
            last_reply_time: Instant::now(),
            was_other_node_at_work: false,
        }
    }

    pub fn is_held(&self) -> bool {
        self.renewals.is_some()
    }

    /// Whether the lease has been out of reach for longer than another node's step could explain.
    pub fn is_cluster_down(&self) -> bool {
        let limit = if self.was_other_node_at_work {
            2 * STEP_TIMEOUT
        } else {
            RESTART_TIME
        };
        self.last_reply_time.elapsed() > limit
    }

    /// Sends a request. The error is transient if no control plane can answer.
    pub fn send(&mut self, request: &TurnRequest) -> Result<TurnReply, RetryError> {
        let reply = send(&self.expected, request)?;
        self.first_reply
            .get_or_insert_with(|| (Instant::now(), reply.failure.clone()));
        self.last_reply_time = Instant::now();
        self.was_other_node_at_work = reply.is_other_node_at_work;
        if !reply.has_turn {
            self.renewals = None;
        } else if !self.is_held() {
            self.renewals = Some(start_renewals(self.expected.clone())?);
        }
        Ok(reply)
    }

    /// Fails if a step has failed on another node. A node that has its turn goes on, so that it is not left half done.
    pub fn require_no_failure(&self, reply: &TurnReply) -> Result<(), RetryError> {
        let Some(failure) = reply.failure.as_ref().filter(|_| !reply.has_turn) else {
            return Ok(());
        };
        let node = &failure.node;
        if let Some((time, Some(first_failure))) = &self.first_reply
            && first_failure == failure
            && time.elapsed() < EARLIER_FAILURE_TIMEOUT
        {
            return Err(RetryError::Transient(format!(
                "the last `converge` failed on {node}, and has not run there since"
            )));
        }
        Err(RetryError::Fatal(anyhow!(
            "the rollout has stopped, because a step failed on {node}: {}\nCorrect the cause, and run `converge` again \
             on {node} and on this node. To go on without {node}, delete the Lease kube-system/joinwright-converge",
            failure.message
        )))
    }

    /// Ends the turn with `request`. A node without the turn tries only once.
    pub fn end(&mut self, request: &TurnRequest) -> Result<()> {
        let must_arrive = self.is_held() || matches!(request, TurnRequest::Fail(_));
        let timeout = if must_arrive { RELEASE_TIMEOUT } else { Duration::ZERO };
        match Retry::within(timeout).run(|| self.send(request)) {
            Ok(_) => Ok(()),
            Err(RetryError::Transient(reason)) => Err(anyhow!(reason)),
            Err(RetryError::Fatal(error)) => Err(error),
        }
    }
}

fn start_renewals(expected: ExpectedState) -> Result<mpsc::Sender<()>> {
    let (sender, stop) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        while stop.recv_timeout(RENEWAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            // If the turn is lost, the request before the next step finds that out.
            let _ = send(&expected, &TurnRequest::Renew);
        }
    })?;
    Ok(sender)
}
