//! The results of probing a peer, which means testing the network paths to and from another node.
//!
//! On each path, one node's agent sends test packets and the other's watches for them. Their two reports are combined
//! into the status of the path.

use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;
use crate::peer::protocol::{BlockedTraffic, CheckInReply, SeenProbe, SentProbe};

/// Everything that was learnt from probing one peer.
#[derive(Debug, Clone)]
pub struct ProbeResult {
    pub check_in: CheckInResult,
    /// The outbound paths, followed by the inbound ones.
    pub paths: Vec<PathResult>,
    /// `Ok(true)` if TCP works with full-size packets, and `Ok(false)` if it works only with small packets.
    pub full_size_tcp_works: Result<bool, RequestError>,
    /// The traffic that the peer reports as blocked by its firewall. The peer is asked only if a path is blocked.
    pub blocked_traffic: Result<Vec<BlockedTraffic>, RequestError>,
}

/// The result of a check-in, in which this agent sends its host's ids and gets the peer's time and settings.
#[derive(Debug, Clone)]
pub struct CheckInResult {
    pub reply: CheckInReply,
    /// The fingerprint of the key in the peer's certificate.
    pub key_fingerprint: String,
    /// How far the peer's clock is ahead of this host's (negative if it is behind). A difference that the request's
    /// travel time could explain is not counted.
    pub clock_offset: time::Duration,
}

/// The result for one path: one port or IP protocol, over one IP family, in one direction.
#[derive(Debug, Clone)]
pub struct PathResult {
    /// Whether this host was the sender.
    pub is_outbound: bool,
    /// The sender's report.
    pub sender_report: SentProbe,
    pub status: PathStatus,
}

/// Whether the test packets got through on a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PathStatus {
    Open,
    /// A TCP reset came back although the receiver never saw the SYN, so a firewall must have sent it.
    Refused,
    /// Nothing arrived. The value is the result of the sender's TCP connection attempt. It is `Reachability::Filtered`
    /// if the sender only sent packets, without waiting for an answer.
    Filtered(Reachability),
    /// The SYN arrived, but the receiver's answer did not reach the sender.
    RepliesLost,
    /// Only packets up to this size arrived.
    SizeLimited(u32),
    /// The path could not be tested, for this reason.
    NotTested(String),
}

impl PathStatus {
    /// Whether the path does not work at all. A path that loses only large packets is not blocked.
    pub fn is_blocked(&self) -> bool {
        matches!(self, Self::Refused | Self::Filtered(_) | Self::RepliesLost)
    }

    /// Works out the status from the sender's report, `sent`, and the receiver's report, `seen`.
    ///
    /// `seen` is `None` if the receiver did not watch for the packets.
    pub(super) fn from_reports(sent: &SentProbe, seen: Option<&SeenProbe>) -> Self {
        let syn_arrived = match (seen, sent.source) {
            (Some(seen), Some(source)) => seen.sources.contains(&source),
            _ => false,
        };
        match &sent.reachability {
            Some(Reachability::Open) => Self::Open,
            Some(Reachability::Failed(reason)) => Self::NotTested(reason.clone()),
            // The SYN arrived, so the path is open. `Refused` then only means that nothing listens on the port, and
            // `None` that the sender did not wait for an answer.
            Some(Reachability::Refused) | None if syn_arrived => Self::Open,
            Some(Reachability::Refused) | None => Self::from_receiver_report(sent, seen),
            Some(_) if syn_arrived => Self::RepliesLost,
            Some(failure) => Self::Filtered(failure.clone()),
        }
    }

    /// Works out the status when the sender's report is not enough: it got a reset, or did not wait for an answer.
    ///
    /// The caller has already found that no SYN arrived.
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
            Self::SizeLimited(seen.largest_packet)
        } else {
            Self::Open
        }
    }
}
