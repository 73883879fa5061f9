//! Serves /metrics and /healthz over plain HTTP.
//!
//! The port has no authentication, so the replies contain only check ids and statuses, and never a finding's text.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use joinwright_model::report::{Phase, Status};
use tokio::net::{TcpListener, TcpStream};

use super::checker::{CompletedRun, ReportCache};
use crate::host::network::accept::{self, ConnectionLimits};

const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_LIMITS: ConnectionLimits = ConnectionLimits {
    total: 256,
    per_address: 128,
    first_byte_timeout: CONNECTION_TIMEOUT,
};
const MAX_REQUEST_HEAD_BYTES: usize = 16 << 10;
const BIND_RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Serves on `address`, and never returns. Without an address it does nothing.
///
/// `generation` is the revision number of the bundle in use, which is one of the metrics.
pub async fn serve(address: Option<SocketAddr>, reports: &ReportCache, generation: u64) {
    let Some(address) = address else {
        return std::future::pending().await;
    };
    let listener = bind_when_free(address).await;
    let reports = reports.clone();
    accept::serve(listener, CONNECTION_LIMITS, move |stream, _address, _progress| {
        serve_connection(stream, reports, generation)
    })
    .await;
}

/// Binds `address`, and keeps trying while another program has the port. Only the first failure is logged.
async fn bind_when_free(address: SocketAddr) -> TcpListener {
    match TcpListener::bind(address).await {
        Ok(listener) => return listener,
        Err(error) => log::warn!("cannot serve metrics on {address} yet: {error}"),
    }
    loop {
        tokio::time::sleep(BIND_RETRY_INTERVAL).await;
        if let Ok(listener) = TcpListener::bind(address).await {
            return listener;
        }
    }
}

async fn serve_connection(stream: TcpStream, reports: ReportCache, generation: u64) {
    let service = hyper::service::service_fn(|request: http::Request<_>| {
        let response = respond(request.uri().path(), &reports, generation);
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
}

fn respond(path: &str, reports: &ReportCache, generation: u64) -> Response<Full<Bytes>> {
    let (status, body) = match path {
        "/metrics" => (StatusCode::OK, format_metrics(reports, generation)),
        "/healthz" => match check_health(reports) {
            Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
        },
        _ => (
            StatusCode::NOT_FOUND,
            "Only /metrics and /healthz are served here.\n".to_owned(),
        ),
    };

    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    response
}

/// Returns `Ok` if the checks have run recently and none failed. The error is the text for /healthz.
fn check_health(reports: &ReportCache) -> Result<(), String> {
    let (last_run, _) = reports.last_run_and_count();
    let last_run = last_run.ok_or("no run of the checks has finished yet")?;
    if last_run.is_stale() {
        return Err("the checks have not run recently".to_owned());
    }

    let failed_ids: Vec<_> = last_run
        .report
        .findings
        .iter()
        .filter(|finding| finding.status == Status::Fail)
        .map(|finding| finding.id.as_str())
        .collect();
    if !failed_ids.is_empty() {
        return Err(format!("fail: {}", failed_ids.join(" ")));
    }
    Ok(())
}

/// Formats the reply to /metrics. In the names of the metrics, a round is one run of the checks.
fn format_metrics(reports: &ReportCache, generation: u64) -> String {
    let (last_run, run_count) = reports.last_run_and_count();
    let mut metrics = MetricsText::default();

    metrics.add_header("build_info", "The agent's version.");
    let version_label = format!("{{version=\"{}\"}}", env!("CARGO_PKG_VERSION"));
    metrics.add_sample("build_info", &version_label, 1.0);
    metrics.add_metric(
        "bundle_generation",
        "The generation of the installed bundle.",
        generation as f64,
    );
    metrics.add_metric(
        "rounds_total",
        "Runs of the checks since the service started.",
        run_count as f64,
    );
    if let Some(last_run) = &last_run {
        add_run_metrics(&mut metrics, last_run);
    }
    metrics.text
}

/// Adds the metrics that only exist once the checks have run.
fn add_run_metrics(metrics: &mut MetricsText, run: &CompletedRun) {
    metrics.add_header("check_status", "1 for each check, with its current status.");
    for finding in &run.report.findings {
        let labels = format!("{{check=\"{}\",status=\"{}\"}}", finding.id, finding.status);
        metrics.add_sample("check_status", &labels, 1.0);
    }

    let has_joined = run.report.phase == Phase::PostJoin;
    metrics.add_metric("joined", "Whether the node has joined.", f64::from(has_joined));
    metrics.add_metric(
        "interval_seconds",
        "The configured time between two runs of the checks.",
        run.interval.as_secs_f64(),
    );
    metrics.add_metric(
        "last_round_duration_seconds",
        "How long the last run of the checks took.",
        run.duration.as_secs_f64(),
    );
    let ended_at = run.ended_at.duration_since(UNIX_EPOCH).unwrap_or_default();
    metrics.add_metric(
        "last_round_timestamp_seconds",
        "When the last run of the checks ended.",
        ended_at.as_secs() as f64,
    );
}

/// Builds a reply in Prometheus' text format. Each name gets the prefix `joinwright_`.
#[derive(Default)]
struct MetricsText {
    text: String,
}

impl MetricsText {
    /// Adds a metric that has one sample and no labels.
    fn add_metric(&mut self, name: &str, help: &str, value: f64) {
        self.add_header(name, help);
        let no_labels = "";
        self.add_sample(name, no_labels, value);
    }

    fn add_header(&mut self, name: &str, help: &str) {
        let metric_type = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.text += &format!("# HELP joinwright_{name} {help}\n# TYPE joinwright_{name} {metric_type}\n");
    }

    /// Adds one sample. `labels` is either empty, or includes its braces.
    fn add_sample(&mut self, name: &str, labels: &str, value: f64) {
        self.text += &format!("joinwright_{name}{labels} {value}\n");
    }
}
