//! The results of probing a peer, and how the sender's and the receiver's reports combine into the status of a path.

use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;
use crate::peer::protocol::{BlockedTraffic, HelloReply, SeenProbe, SentProbe};

/// Everything that was learnt from probing one peer.
#[derive(Debug, Clone)]
pub struct ProbeResult {
    pub hello: HelloResult,
    /// The outbound paths, followed by the inbound ones.
    pub paths: Vec<PathResult>,
    /// Whether TCP works with full-size packets. It is false if TCP works only with small ones.
    pub full_size_tcp_works: Result<bool, RequestError>,
    /// What the peer's firewall blocks, according to the peer. It is only asked for if a path is blocked.
    pub blocks: Result<Vec<BlockedTraffic>, RequestError>,
}

/// The result of checking in with a peer.
#[derive(Debug, Clone)]
pub struct HelloResult {
    pub reply: HelloReply,
    /// The fingerprint of the key in the peer's certificate.
    pub key_fingerprint: String,
    /// How far the peer's clock is ahead of this host's, beyond what the request's round trip could explain.
    pub clock_offset: time::Duration,
}

/// The result for one path: one port or IP protocol, over one IP family, in one direction.
#[derive(Debug, Clone)]
pub struct PathResult {
    /// Whether this host was the sender.
    pub is_outbound: bool,
    /// The sender's report.
    pub sent: SentProbe,
    pub status: PathStatus,
}

/// Whether the test packets got through on a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PathStatus {
    Open,
    /// A TCP reset came back although the receiver never saw the SYN, so a firewall must have sent it.
    Refused,
    /// Nothing arrived. The value is the result of the sender's connection attempt, or `Filtered` if it made none.
    Filtered(Reachability),
    /// The SYN arrived, but the receiver's answer did not reach the sender.
    RepliesLost,
    /// Only packets up to this size arrived.
    Mtu(u32),
    /// The path could not be tested, for this reason.
    NotTested(String),
}

impl PathStatus {
    /// Whether the path does not work at all. That is not so if only large packets are lost.
    pub fn is_blocked(&self) -> bool {
        matches!(self, Self::Refused | Self::Filtered(_) | Self::RepliesLost)
    }

    /// Combines the sender's report with the receiver's, which is `None` if the receiver did not watch for the probe.
    pub(super) fn from_reports(sent: &SentProbe, seen: Option<&SeenProbe>) -> Self {
        let syn_arrived = match (seen, sent.source) {
            (Some(seen), Some(source)) => seen.sources.contains(&source),
            _ => false,
        };
        match &sent.reachability {
            Some(Reachability::Open) => Self::Open,
            Some(Reachability::Failed(reason)) => Self::NotTested(reason.clone()),
            // The path is open even if nothing listens on the port, or the sender did not wait for an answer.
            Some(Reachability::Refused) | None if syn_arrived => Self::Open,
            Some(Reachability::Refused) | None => Self::from_receiver_report(sent, seen),
            Some(_) if syn_arrived => Self::RepliesLost,
            Some(failure) => Self::Filtered(failure.clone()),
        }
    }

    /// Decides if no SYN was seen, and the sender either got a reset or did not wait for an answer.
    fn from_receiver_report(sent: &SentProbe, seen: Option<&SeenProbe>) -> Self {
        let Some(seen) = seen else {
            return Self::NotTested("the receiving agent did not watch for it".to_owned());
        };
        if let Some(reason) = &seen.error {
            return Self::NotTested(reason.clone());
        }

        if sent.reachability == Some(Reachability::Refused) {
            Self::Refused
        } else if seen.largest_packet == 0 {
            Self::Filtered(Reachability::Filtered)
        } else if seen.largest_packet < sent.largest_packet {
            Self::Mtu(seen.largest_packet)
        } else {
            Self::Open
        }
    }
}
