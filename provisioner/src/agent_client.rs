//! Asking the agents for their reports, as the operator.

use std::error::Error;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use joinwright_common::x509::AltName;
use joinwright_model::names::OPERATOR_URI;
use joinwright_model::plan::Peer;
use joinwright_model::report::{self, Latest, Query};
use rcgen::KeyPair;

use crate::state::secrets::{Authority, Subject};

/// Below the usual limit of 1024 open files, and macOS's 256.
const AT_ONCE: usize = 200;
/// Fewer, because each node's checks call the control planes.
const FRESH_AT_ONCE: usize = 64;
/// Enough for the round that is running and the one after it, even if both wait for hosts that are down.
const FRESH_TIMEOUT: Duration = Duration::from_secs(150);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const LARGEST_REPLY: usize = 4 << 20;
const VALIDITY: Duration = Duration::from_secs(3600);

pub struct Answer {
    pub latest: Latest,
    /// Why the report is not fresh, though a fresh one was asked for.
    pub not_fresh: Option<NotFresh>,
}

#[derive(Clone, Copy)]
pub enum NotFresh {
    Unsupported,
    TimedOut,
}

fn client(authority: &Authority, patience: Duration) -> Result<reqwest::Client> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let operator = Subject {
        common_name: "joinwright:operator".to_owned(),
        organization: None,
        alt_names: [AltName::Uri(OPERATOR_URI.to_owned())].into(),
        serves: false,
    };
    let own = authority.issue(&operator, &KeyPair::generate()?, VALIDITY)?;
    let builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none());
    let builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&authority.files.public)?);
    let builder = builder.identity(reqwest::Identity::from_pem(&[own.public, own.private].concat())?);
    Ok(builder.timeout(patience).pool_max_idle_per_host(0).build()?)
}

async fn request(client: &reqwest::Client, node: &Peer, port: u16, query: &Query) -> Result<Latest> {
    let address = SocketAddr::new(node.addresses.primary(), port);
    let mut response = client
        .post(format!("https://{address}{}", report::ROUTE))
        .json(query)
        .send()
        .await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= LARGEST_REPLY, "its answer is too large");
    }
    ensure!(
        response.status() == 200,
        "it answers HTTP {}",
        response.status().as_u16()
    );
    let latest: Latest = serde_json::from_slice(&body)?;
    ensure!(
        latest.node == node.name.as_str(),
        "the agent at this address is {}'s",
        latest.node
    );
    Ok(latest)
}

async fn ask(client: &reqwest::Client, node: &Peer, port: u16, query: &Query) -> Result<Answer> {
    let mut latest = request(client, node, port, query).await?;
    let Some(fresh_round) = latest.fresh_round else {
        return Ok(Answer {
            latest,
            not_fresh: query.fresh.then_some(NotFresh::Unsupported),
        });
    };
    let start = Instant::now();
    while latest.round < Some(fresh_round) {
        if start.elapsed() > FRESH_TIMEOUT {
            return Ok(Answer {
                latest,
                not_fresh: Some(NotFresh::TimedOut),
            });
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        let earlier_round = latest.round;
        // An agent stops listening for a moment when it takes a new bundle.
        let Ok(next) = request(client, node, port, &Query::default()).await else {
            continue;
        };
        latest = next;
        ensure!(latest.round >= earlier_round, "it restarted while it was checking");
    }
    Ok(Answer {
        latest,
        not_fresh: None,
    })
}

fn cause(error: &anyhow::Error) -> String {
    let is_timeout = |error: &(dyn Error + 'static)| error.downcast_ref().is_some_and(reqwest::Error::is_timeout);
    if error.chain().any(is_timeout) {
        "no answer in time".to_owned()
    } else {
        error.root_cause().to_string()
    }
}

/// In the order of `nodes`: each one's answer, or why there is none.
pub fn ask_all(
    nodes: &[Peer],
    port: u16,
    authority: &Authority,
    patience: Duration,
    query: &Query,
) -> Result<Vec<Result<Answer, String>>> {
    let client = client(authority, patience)?;
    let ask = async |(at, node)| (at, ask(&client, node, port, query).await.map_err(|error| cause(&error)));
    let at_once = if query.fresh { FRESH_AT_ONCE } else { AT_ONCE };
    let all = stream::iter(nodes.iter().enumerate())
        .map(ask)
        .buffer_unordered(at_once)
        .collect();
    let mut answers: Vec<(usize, _)> = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(all);
    answers.sort_by_key(|(at, _)| *at);
    Ok(answers.into_iter().map(|(_, answer)| answer).collect())
}
