//! The results of probing a peer, and how the sender's and the receiver's reports combine into the status of a path.

use crate::host::network::reachability::Reach;
use crate::host::network::request_error::RequestError;
use crate::peer::protocol::{Block, Seen, Sent, Welcome};

/// Everything that was learnt from probing one peer.
#[derive(Debug, Clone)]
//@rename ProbeResult
pub struct Visit {
    //@rename hello
    pub greeting: Greeting,
    /// The outbound paths, followed by the inbound ones.
    pub paths: Vec<Path>,
    /// Whether TCP works with full-size packets. It is false if TCP works only with small ones.
    //@rename full_size_tcp_works
    pub carries_full_tcp: Result<bool, RequestError>,
    /// What the peer's firewall blocks, according to the peer. It is only asked for if a path is blocked.
    pub blocks: Result<Vec<Block>, RequestError>,
}

/// The result of checking in with a peer.
#[derive(Debug, Clone)]
//@rename HelloResult
pub struct Greeting {
    //@rename reply
    pub welcome: Welcome,
    /// The fingerprint of the key in the peer's certificate.
    //@rename key_fingerprint
    pub key: String,
    /// How far the peer's clock is ahead of this host's, beyond what the request's round trip could explain.
    //@rename clock_offset
    pub clock_lead: time::Duration,
}

/// The result for one path: one port or IP protocol, over one IP family, in one direction.
#[derive(Debug, Clone)]
//@rename PathResult
pub struct Path {
    /// Whether this host was the sender.
    //@rename is_outbound
    pub is_outward: bool,
    /// The sender's report.
    pub sent: Sent,
    //@rename status
    pub state: State,
}

/// Whether the test packets got through on a path.
#[derive(Debug, Clone, PartialEq, Eq)]
//@rename PathStatus
pub enum State {
    Open,
    /// A TCP reset came back although the receiver never saw the SYN, so a firewall must have sent it.
    Refused,
    /// Nothing arrived. The value is the result of the sender's connection attempt, or `Filtered` if it made none.
    Filtered(Reach),
    /// The SYN arrived, but the receiver's answer did not reach the sender.
    RepliesLost,
    /// Only packets up to this size arrived.
    Mtu(u32),
    /// The path could not be tested, for this reason.
    //@rename NotTested
    Untried(String),
}

impl State {
    /// Whether the path does not work at all. That is not so if only large packets are lost.
    pub fn is_blocked(&self) -> bool {
        matches!(self, Self::Refused | Self::Filtered(_) | Self::RepliesLost)
    }

    /// Combines the sender's report with the receiver's, which is `None` if the receiver did not watch for the probe.
    pub(super) fn from_reports(sent: &Sent, seen: Option<&Seen>) -> Self {
        let syn_arrived = match (seen, sent.source) {
            (Some(seen), Some(source)) => seen.sources.contains(&source),
            _ => false,
        };
        match &sent.reach {
            Some(Reach::Open) => Self::Open,
            Some(Reach::Failed(reason)) => Self::Untried(reason.clone()),
            // The path is open even if nothing listens on the port, or the sender did not wait for an answer.
            Some(Reach::Refused) | None if syn_arrived => Self::Open,
            Some(Reach::Refused) | None => Self::from_receiver_report(sent, seen),
            Some(_) if syn_arrived => Self::RepliesLost,
            Some(failure) => Self::Filtered(failure.clone()),
        }
    }

    /// Decides if no SYN was seen, and the sender either got a reset or did not wait for an answer.
    fn from_receiver_report(sent: &Sent, seen: Option<&Seen>) -> Self {
        let Some(seen) = seen else {
            return Self::Untried("the receiving agent did not watch for it".to_owned());
        };
        if let Some(reason) = &seen.error {
            return Self::Untried(reason.clone());
        }

        if sent.reach == Some(Reach::Refused) {
            Self::Refused
        } else if seen.largest == 0 {
            Self::Filtered(Reach::Filtered)
        } else if seen.largest < sent.largest {
            Self::Mtu(seen.largest)
        } else {
            Self::Open
        }
    }
}
