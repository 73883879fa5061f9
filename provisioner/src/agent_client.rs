//! Fetches the reports of the nodes' agents over mutual TLS, for `joinwright status` and `joinwright verify`.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use joinwright_common::pki::{CertificateAuthority, Subject, generate_key};
use joinwright_common::x509::AltName;
use joinwright_model::names::{OPERATOR_URI, Role};
use joinwright_model::plan::ClusterNode;
use joinwright_model::pool::POOL_NODES_ROUTE;
use joinwright_model::report::{self, LatestReport, ReportRequest};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::Cluster;

/// This stays below the usual limit of 1024 open files, and below macOS's limit of 256.
const MAX_CONCURRENT_REQUESTS: usize = 200;
/// The limit with `--fresh`, which makes each agent run its checks. It is lower, because those checks call the control
/// planes.
const MAX_CONCURRENT_FRESH_REQUESTS: usize = 64;
/// Long enough for the current run of the checks and the next one, even if both wait for hosts that are down.
const FRESH_REPORT_TIMEOUT: Duration = Duration::from_secs(150);
/// An agent stops listening for a moment when it loads a new bundle.
const MAX_SILENCE: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_REPLY_BYTES: usize = 4 << 20;
const CLIENT_CERTIFICATE_VALIDITY: Duration = Duration::from_secs(3600);

/// An agent's reply to a request for its report.
pub struct AgentReply {
    pub latest: LatestReport,
    /// Set if a fresh report was requested, but `latest` is an older one.
    pub fresh_report_failure: Option<FreshReportFailure>,
}

/// Why an agent gave no fresh report.
#[derive(Clone, Copy)]
pub enum FreshReportFailure {
    /// The agent's release cannot run its checks on request.
    Unsupported,
    /// The checks did not finish within [`FRESH_REPORT_TIMEOUT`].
    TimedOut,
}

/// Requests every node's report. Returns each node's reply, or why there is none, in the order of `nodes`.
pub async fn fetch_reports(
    nodes: &[ClusterNode],
    port: u16,
    agent_ca: &CertificateAuthority,
    request_timeout: Duration,
    request: &ReportRequest,
) -> Result<Vec<Result<AgentReply, String>>> {
    let client = build_client(agent_ca, request_timeout)?;
    let concurrency = if request.fresh {
        MAX_CONCURRENT_FRESH_REQUESTS
    } else {
        MAX_CONCURRENT_REQUESTS
    };
    let fetch = async |(index, node)| {
        let reply = fetch_report(&client, node, port, request).await;
        (index, reply.map_err(|error| describe_error(&error)))
    };
    let requests = stream::iter(nodes.iter().enumerate())
        .map(fetch)
        .buffer_unordered(concurrency);

    let mut replies: Vec<(usize, _)> = requests.collect().await;
    replies.sort_by_key(|(index, _)| *index);
    Ok(replies.into_iter().map(|(_, reply)| reply).collect())
}

/// Asks one control plane's agent after another for the hosts that are enrolled in pools.
///
/// The inner error says why none of them has answered.
pub async fn fetch_pool_nodes(
    cluster: &Cluster,
    agent_ca: &CertificateAuthority,
    request_timeout: Duration,
) -> Result<Result<Vec<ClusterNode>, String>> {
    let client = build_client(agent_ca, request_timeout)?;
    let mut failures = Vec::new();
    for control_plane in cluster.nodes_with_role(Role::ControlPlane) {
        let node = &control_plane.identity;
        match post::<Vec<ClusterNode>>(&client, node, cluster.agent.port, POOL_NODES_ROUTE, &()).await {
            Ok(mut pool_nodes) => {
                pool_nodes.retain(|node| cluster.is_pool_node(&node.name));
                pool_nodes.sort_by(|a, b| a.name.cmp(&b.name));
                return Ok(Ok(pool_nodes));
            }
            Err(error) => failures.push(format!("{}: {}", node.name, describe_error(&error))),
        }
    }
    Ok(Err(failures.join("; ")))
}

/// Builds a client that trusts only the agents' CA, and presents a newly issued certificate from that CA. The
/// certificate identifies the client as the cluster's operator, who may request reports.
fn build_client(agent_ca: &CertificateAuthority, request_timeout: Duration) -> Result<reqwest::Client> {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let subject = Subject {
        common_name: "joinwright:operator".to_owned(),
        organization: None,
        alt_names: [AltName::Uri(OPERATOR_URI.to_owned())].into(),
        is_server: false,
    };
    let operator = agent_ca.issue(&subject, &generate_key()?, CLIENT_CERTIFICATE_VALIDITY)?;
    let roots = reqwest::Certificate::from_pem_bundle(&agent_ca.files.public)?;
    let identity = reqwest::Identity::from_pem(&[operator.public, operator.private].concat())?;

    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_certs_only(roots)
        .identity(identity)
        .timeout(request_timeout)
        .pool_max_idle_per_host(0)
        .build()?;
    Ok(client)
}

/// Fetches one node's report. If the request makes the agent run its checks, polls until the run has finished.
async fn fetch_report(
    client: &reqwest::Client,
    node: &ClusterNode,
    port: u16,
    request: &ReportRequest,
) -> Result<AgentReply> {
    let mut latest = send_request(client, node, port, request).await?;
    // The agent numbers its runs of the checks. If asked for a fresh report, it says which run to wait for.
    let Some(fresh_run) = latest.fresh_run_number else {
        let fresh_report_failure = if request.fresh {
            Some(FreshReportFailure::Unsupported)
        } else {
            None
        };
        return Ok(AgentReply {
            latest,
            fresh_report_failure,
        });
    };

    let start = Instant::now();
    let mut last_reply_at = start;
    while latest.run_number < Some(fresh_run) {
        if start.elapsed() > FRESH_REPORT_TIMEOUT {
            return Ok(AgentReply {
                latest,
                fresh_report_failure: Some(FreshReportFailure::TimedOut),
            });
        }
        tokio::time::sleep(POLL_INTERVAL).await;

        let next = match send_request(client, node, port, &ReportRequest::default()).await {
            Ok(next) => next,
            Err(error) if last_reply_at.elapsed() > MAX_SILENCE => return Err(error),
            Err(_) => continue,
        };
        last_reply_at = Instant::now();
        ensure!(
            next.run_number >= latest.run_number,
            "it restarted while it was running its checks"
        );
        latest = next;
    }
    Ok(AgentReply {
        latest,
        fresh_report_failure: None,
    })
}

/// Sends one request, and checks that the reply comes from the expected node.
async fn send_request(
    client: &reqwest::Client,
    node: &ClusterNode,
    port: u16,
    request: &ReportRequest,
) -> Result<LatestReport> {
    let latest: LatestReport = post(client, node, port, report::ROUTE, request).await?;
    ensure!(
        latest.node == node.name.as_str(),
        "the agent at this address belongs to node {}",
        latest.node
    );
    Ok(latest)
}

async fn post<T: DeserializeOwned>(
    client: &reqwest::Client,
    node: &ClusterNode,
    port: u16,
    route: &str,
    request: &impl Serialize,
) -> Result<T> {
    let address = SocketAddr::new(node.addresses.primary(), port);
    let mut response = client
        .post(format!("https://{address}{route}"))
        .json(request)
        .send()
        .await?;

    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_REPLY_BYTES, "its reply is too large");
    }
    let status = response.status().as_u16();
    ensure!(status == 200, "it replied with HTTP {status}");
    Ok(serde_json::from_slice(&body)?)
}

/// Describes a failed request by its root cause, so that nodes that fail in the same way can be listed together.
fn describe_error(error: &anyhow::Error) -> String {
    let timed_out = error
        .chain()
        .any(|cause| cause.downcast_ref().is_some_and(reqwest::Error::is_timeout));
    if timed_out {
        "the request timed out".to_owned()
    } else {
        error.root_cause().to_string()
    }
}
