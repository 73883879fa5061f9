//! Asks the API server for its version, its clock and its readiness.

use joinwright_model::versions::Version;
use serde::Deserialize;

use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;

/// What the API server's reply to `/version` shows.
#[derive(Debug, Clone)]
pub struct ApiServerInfo {
    /// `None` if the server gives its version only to authorised callers.
    pub version: Option<Version>,
    /// How far the server's clock is ahead of this host's. `None` if the reply has no date.
    pub clock_ahead_by: Option<time::Duration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionReply {
    git_version: String,
}

/// Requests `/version`. A refusal with 401 or 403 is no error, since it shows that the server is running.
pub async fn get_server_info(client: &HttpClient) -> Result<ApiServerInfo, RequestError> {
    let reply = client.get("/version").await?;
    let version = match reply.status {
        401 | 403 => None,
        _ => Version::find_in(&reply.json::<VersionReply>()?.git_version),
    };
    Ok(ApiServerInfo {
        version,
        clock_ahead_by: reply.clock_offset,
    })
}

/// Requests `/readyz`, and returns the line of each check that fails there. The list is empty if the server is ready.
pub async fn get_failed_readiness_checks(client: &HttpClient) -> Result<Vec<String>, RequestError> {
    let reply = client.get("/readyz").await?;
    let failed_checks: Vec<_> = reply
        .text()
        .lines()
        .filter_map(|line| line.strip_prefix("[-]"))
        .map(str::to_owned)
        .collect();
    if reply.status == 200 || !failed_checks.is_empty() {
        return Ok(failed_checks);
    }
    // `json` turns an error status into an error with the server's message.
    reply.json()
}
