//! /metrics and /healthz, over plain HTTP. They give ids and statuses, and no finding's text.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use joinwright_model::join;
use joinwright_model::report::{Phase, Status};
use tokio::net::{TcpListener, TcpStream};

use super::checker::ReportCache;
use crate::host::network::accept;
use crate::host::network::accept::Limits;

const CONNECTION: Duration = Duration::from_secs(5);
const LIMITS: Limits = Limits {
    total: 256,
    per_address: 128,
    first_byte: CONNECTION,
};
const RETRY: Duration = Duration::from_secs(2);

fn exposition(board: &ReportCache, generation: u64) -> String {
    let ((posted, rounds), mut text) = (board.posted(), String::new());
    let mut family = |name: &str, help: &str, samples: Vec<(String, f64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP joinwright_{name} {help}\n# TYPE joinwright_{name} {kind}\n");
        text.extend(
            samples
                .iter()
                .map(|(labels, value)| format!("joinwright_{name}{labels} {value}\n")),
        );
    };
    let one = |value: f64| vec![(String::new(), value)];
    family(
        "build_info",
        "The agent's version.",
        vec![(format!("{{version=\"{}\"}}", env!("CARGO_PKG_VERSION")), 1.0)],
    );
    family(
        "bundle_generation",
        "The generation of the installed bundle.",
        one(generation as f64),
    );
    family(
        "rounds_total",
        "Rounds of checks since the service started.",
        one(rounds as f64),
    );
    if let Some(posted) = posted {
        let statuses = posted
            .report
            .findings
            .iter()
            .map(|it| (format!("{{check=\"{}\",status=\"{}\"}}", it.id, it.status), 1.0));
        family(
            "check_status",
            "1 for each check, with its current status.",
            statuses.collect(),
        );
        family(
            "joined",
            "Whether the node has joined.",
            one(f64::from(posted.report.phase == Phase::PostJoin)),
        );
        family(
            "interval_seconds",
            "The set time between rounds.",
            one(posted.interval.as_secs_f64()),
        );
        family(
            "last_round_duration_seconds",
            "How long the last round took.",
            one(posted.took.as_secs_f64()),
        );
        let ended = posted.time.duration_since(UNIX_EPOCH).unwrap_or_default();
        family(
            "last_round_timestamp_seconds",
            "When the last round ended.",
            one(ended.as_secs() as f64),
        );
    }
    text
}

fn health(board: &ReportCache) -> Result<(), String> {
    let posted = board.posted().0.ok_or("no round of checks has ended yet")?;
    let failed = posted
        .report
        .findings
        .iter()
        .filter(|finding| finding.status == Status::Fail);
    match join(failed.map(|finding| &finding.id), " ") {
        _ if posted.is_stale() => Err("the last round of checks is old".to_owned()),
        failed if failed.is_empty() => Ok(()),
        failed => Err(format!("fail: {failed}")),
    }
}

async fn handle(stream: TcpStream, board: ReportCache, generation: u64) {
    let service = hyper::service::service_fn(|request: http::Request<_>| {
        let (status, body) = match request.uri().path() {
            "/metrics" => (StatusCode::OK, exposition(&board, generation)),
            "/healthz" => health(&board).map_or_else(
                |why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
                |()| (StatusCode::OK, "ok\n".into()),
            ),
            _ => (StatusCode::NOT_FOUND, "There are /metrics and /healthz.\n".to_owned()),
        };
        let mut response = Response::new(Full::<Bytes>::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(
            header::CONTENT_TYPE,
            header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
        );
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let serving = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(16 << 10)
        .serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(CONNECTION, serving).await;
}

/// Never returns. While another program has the port, it waits.
pub async fn serve(address: Option<SocketAddr>, board: &ReportCache, generation: u64) {
    let Some(address) = address else {
        return std::future::pending().await;
    };
    let mut bound = TcpListener::bind(address)
        .await
        .inspect_err(|error| log::warn!("cannot serve metrics on {address} yet: {error}"));
    let listener = loop {
        match bound {
            Ok(listener) => break listener,
            Err(_) => tokio::time::sleep(RETRY).await,
        }
        bound = TcpListener::bind(address).await;
    };
    let board = board.clone();
    accept::serve(listener, LIMITS, move |stream, _, _| handle(stream, board, generation)).await;
}
