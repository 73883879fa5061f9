//! Tests the network between this node and a peer.
//!
//! First this agent checks in, which means that it sends its host's ids to the peer. Then it sends and watches for
//! probes, the test packets for each port that the cluster needs. It also tests TCP with full-size packets.
//!
//! A *path* is one port or IP protocol, over one IP family, in one direction.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use time::OffsetDateTime;
use tokio::time::{sleep, timeout};

use super::probe_list::{probes_between, send_probes};
use super::result::{CheckInResult, PathResult, PathStatus, ProbeResult};
use crate::host::network::reachability::{CONNECT_TIMEOUT, Reachability};
use crate::host::network::request_error::RequestError;
use crate::peer::client::PeerClient;
use crate::peer::connection::{Connection, PacketSize};
use crate::peer::packets::PacketWatcher;
use crate::peer::protocol::{self, CheckInReply, CheckInRequest, Probe, ProbeRequest, SeenProbe, SentProbe};

/// The pause before each attempt. Attempts after the first resend only the probes whose packets were lost.
const ATTEMPT_PAUSES_MS: [u64; 6] = [0, 20, 100, 300, 800, 1500];
/// A lost probe gets at least this many attempts. It gets more only until `CONNECT_TIMEOUT` has passed.
const MIN_ATTEMPTS: usize = 3;

/// The size of the text that tests full-size TCP packets. It fills more than two jumbo frames.
const ECHO_BYTES: usize = 20_000;
/// The time limit for the echo. It exceeds `CONNECT_TIMEOUT`, so that a failure to connect keeps its own error.
const ECHO_TIMEOUT: Duration = CONNECT_TIMEOUT.saturating_add(Duration::from_secs(1));
/// Lets the kernel choose a connection's source address.
const ANY_SOURCE_ADDRESS: Option<IpAddr> = None;

impl PeerClient<'_> {
    /// Checks in with the peer, and tests every path between the two hosts.
    pub async fn probe(&self, check_in: &CheckInRequest) -> Result<ProbeResult, RequestError> {
        let (mut connection, check_in_result) = self.send_check_in(check_in).await?;
        let (paths, full_size_tcp_result) =
            tokio::join!(self.test_both_directions(&mut connection), self.test_full_size_tcp());
        let paths = paths?;

        let blocked_by_peer = if paths.iter().any(|path| path.status.is_blocked()) {
            connection.call(protocol::BLOCKED_TRAFFIC_ROUTE, &()).await
        } else {
            Ok(Vec::new())
        };
        Ok(ProbeResult {
            check_in: check_in_result,
            paths,
            full_size_tcp_works: full_size_tcp_result,
            blocked_traffic: blocked_by_peer,
        })
    }

    /// Checks in with the peer and compares the two clocks. Also returns the connection, for further requests.
    pub async fn send_check_in(&self, check_in: &CheckInRequest) -> Result<(Connection, CheckInResult), RequestError> {
        let mut connection = self.connect(ANY_SOURCE_ADDRESS, PacketSize::Small).await?;
        let sent_at = OffsetDateTime::now_utc();
        let reply: CheckInReply = connection.call(protocol::CHECK_IN_ROUTE, check_in).await?;
        let received_at = OffsetDateTime::now_utc();

        // The peer read its clock at some moment of the round trip, so only a time outside that span is an offset.
        let peer_time = OffsetDateTime::UNIX_EPOCH.saturating_add(time::Duration::milliseconds(reply.unix_time_ms));
        let nearest_local_time = peer_time.max(sent_at).min(received_at);

        let result = CheckInResult {
            reply,
            key_fingerprint: connection.peer_identity.key_fingerprint.clone(),
            clock_offset: peer_time - nearest_local_time,
        };
        Ok((connection, result))
    }

    async fn test_both_directions(&self, connection: &mut Connection) -> Result<Vec<PathResult>, RequestError> {
        let mut paths = self.test_outbound(connection).await?;
        paths.extend(self.test_inbound(connection).await?);
        Ok(paths)
    }

    /// Tests the paths to the peer: this host sends, and the peer watches.
    async fn test_outbound(&self, connection: &mut Connection) -> Result<Vec<PathResult>, RequestError> {
        let request = ProbeRequest {
            nonce: new_nonce()?,
            probes: probes_between(&self.plan.port_layout(), &self.plan.node.roles, &self.peer.roles),
        };
        connection
            .call::<()>(protocol::WATCH_FOR_PROBES_ROUTE, &request)
            .await?;

        let peer_addresses: Vec<IpAddr> = self.peer.addresses.iter().collect();
        let mut attempts = ProbeAttempts::outbound(request);
        while let Some(request) = attempts.wait_for_next().await {
            let sent = send_probes(request, &peer_addresses, self.plan).await;
            let seen: Vec<SeenProbe> = connection.call(protocol::SEEN_PROBES_ROUTE, &()).await?;
            attempts.add_reports(&sent, &seen);
        }
        Ok(attempts.paths)
    }

    /// Tests the paths from the peer: the peer sends, and this host watches.
    async fn test_inbound(&self, connection: &mut Connection) -> Result<Vec<PathResult>, RequestError> {
        let request = ProbeRequest {
            nonce: new_nonce()?,
            probes: probes_between(&self.plan.port_layout(), &self.peer.roles, &self.plan.node.roles),
        };
        let mut watchers = Vec::new();
        for &probe in &request.probes {
            watchers.push(PacketWatcher::start(probe, request.nonce));
        }

        let mut attempts = ProbeAttempts::inbound(request);
        while let Some(request) = attempts.wait_for_next().await {
            let sent: Vec<SentProbe> = connection.call(protocol::SEND_PROBES_ROUTE, request).await?;
            let seen: Vec<SeenProbe> = watchers.iter_mut().map(PacketWatcher::report).collect();
            attempts.add_reports(&sent, &seen);
        }
        Ok(attempts.paths)
    }

    /// Returns true if TCP works with full-size packets, and false if it works only with small ones.
    async fn test_full_size_tcp(&self) -> Result<bool, RequestError> {
        match self.echo(PacketSize::Full).await {
            Ok(()) => Ok(true),
            Err(RequestError::Timeout) => {
                // The timeout is due to the packets' size only if the same request succeeds with small packets.
                self.echo(PacketSize::Small).await?;
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Has the peer echo a large text, on a new connection.
    async fn echo(&self, packet_size: PacketSize) -> Result<(), RequestError> {
        let hex_nonce = hex::encode(new_nonce()?);
        let text = hex_nonce.repeat(ECHO_BYTES / hex_nonce.len());
        let request = async {
            let mut connection = self.connect(ANY_SOURCE_ADDRESS, packet_size).await?;
            connection.call::<String>(protocol::ECHO_ROUTE, &text).await
        };

        let reply = timeout(ECHO_TIMEOUT, request)
            .await
            .unwrap_or(Err(RequestError::Timeout))?;
        if reply != text {
            return Err(RequestError::Other("it did not echo the text that was sent".to_owned()));
        }
        Ok(())
    }
}

/// Keeps track of the attempts to send the probes of one direction, and collects their results.
struct ProbeAttempts {
    is_outbound: bool,
    /// The probes for the next attempt.
    pending: ProbeRequest,
    /// The latest result of each probe.
    paths: Vec<PathResult>,
    attempts_made: usize,
    started_at: Instant,
}

impl ProbeAttempts {
    fn outbound(request: ProbeRequest) -> Self {
        Self {
            is_outbound: true,
            pending: request,
            paths: Vec::new(),
            attempts_made: 0,
            started_at: Instant::now(),
        }
    }

    fn inbound(request: ProbeRequest) -> Self {
        Self {
            is_outbound: false,
            ..Self::outbound(request)
        }
    }

    /// Pauses before the next attempt, and returns the probes to send in it.
    ///
    /// Returns `None` if no probe is pending, or the attempts or the time are used up.
    async fn wait_for_next(&mut self) -> Option<&ProbeRequest> {
        let pause_ms = *ATTEMPT_PAUSES_MS.get(self.attempts_made)?;
        let is_out_of_time = self.attempts_made >= MIN_ATTEMPTS && self.started_at.elapsed() > CONNECT_TIMEOUT;
        if self.pending.probes.is_empty() || is_out_of_time {
            return None;
        }
        sleep(Duration::from_millis(pause_ms)).await;
        self.attempts_made += 1;
        Some(&self.pending)
    }

    /// Updates the results of the probes that were just sent. Only the probes whose packets were lost stay pending.
    fn add_reports(&mut self, sender_reports: &[SentProbe], receiver_reports: &[SeenProbe]) {
        self.paths
            .retain(|path| !self.pending.probes.contains(&path.sender_report.probe));
        for &probe in &self.pending.probes {
            let sent = match sender_reports.iter().find(|sent| sent.probe == probe) {
                Some(sent) => sent.clone(),
                None => unsent_report(probe),
            };
            let seen = receiver_reports.iter().find(|seen| seen.probe == probe);
            self.paths.push(PathResult {
                is_outbound: self.is_outbound,
                status: PathStatus::from_reports(&sent, seen),
                sender_report: sent,
            });
        }

        let lost_paths = self.paths.iter().filter(|path| needs_resending(path));
        self.pending.probes = lost_paths.map(|path| path.sender_report.probe).collect();
    }
}

/// Whether a path lost packets and should be tried again. That excludes a TCP connection attempt, in which the kernel
/// has already resent the SYN.
fn needs_resending(path: &PathResult) -> bool {
    let was_sent_without_waiting = path.sender_report.reachability.is_none();
    was_sent_without_waiting && matches!(path.status, PathStatus::Filtered(_) | PathStatus::SizeLimited(_))
}

/// Returns the report for a probe that the sender left out.
fn unsent_report(probe: Probe) -> SentProbe {
    SentProbe {
        probe,
        source: None,
        reachability: Some(Reachability::Failed(
            "the other node's bundle does not have this port".to_owned(),
        )),
        path_mtu: 0,
        largest_packet: 0,
    }
}

fn new_nonce() -> Result<[u8; 16], RequestError> {
    joinwright_common::pki::random_bytes().map_err(|error| RequestError::Other(error.to_string()))
}
