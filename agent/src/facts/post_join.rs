//! Reads the facts that exist only once the node has joined: from its kubelet, its CNI plugin and the API server.

use std::path::Path;

use joinwright_common::files::parent_folder;
use joinwright_common::x509::Certificate;
use joinwright_model::net::Endpoint;
use time::OffsetDateTime;

use super::{FactError, FactResult, Facts};
use crate::host::network::https::{Credentials, HttpClient};
use crate::host::network::request_error::RequestError;
use crate::host::{block_on, files};
use crate::kube::api::services::{self, ServiceScan};
use crate::kube::api::{self, CreationTimes, nodes};
use crate::kube::kubeadm::KUBELET_CLIENT_CERT;
use crate::kube::objects::Lease;

/// The controller manager backdates the certificates that it issues by this much.
const CERTIFICATE_BACKDATING: time::Duration = time::Duration::minutes(5);

/// Returns when the node joined, which is when the kubelet got its first client certificate. The kubelet keeps its old
/// certificates until `kubeadm reset`.
pub fn read_join_time(_: &Facts) -> FactResult<Option<OffsetDateTime>> {
    let folder = parent_folder(Path::new(KUBELET_CLIENT_CERT));
    // The kubelet names each certificate after its date, as in kubelet-client-2025-01-31-12-00-00.pem.
    let oldest_name = files::list_names(&folder.to_string_lossy())?
        .into_iter()
        .filter(|name| name.starts_with("kubelet-client-2") && name.ends_with(".pem"))
        .min();
    let Some(oldest_name) = oldest_name else {
        return Ok(None);
    };

    let path = folder.join(oldest_name);
    let certificate = Certificate::from_pem(files::read_required(&path.to_string_lossy())?.text.as_bytes())?;
    let written = OffsetDateTime::from(path.metadata()?.modified()?);
    let issued = certificate.not_before + CERTIFICATE_BACKDATING;
    // The two times come from different clocks. The later one counts, so that a slow clock causes no false alarm.
    Ok(Some(written.max(issued)))
}

pub fn get_creation_times(facts: &Facts) -> FactResult<CreationTimes> {
    read_as_kubelet(facts, "the cluster's age cannot be read", async |client| {
        api::get_creation_times(client, &facts.expected.name).await
    })
}

pub fn get_node_lease(facts: &Facts) -> FactResult<Option<Lease>> {
    read_as_kubelet(facts, "the Node's lease cannot be read", async |client| {
        nodes::get_lease(client, &facts.expected.name).await
    })
}

/// Runs `requests` with the kubelet's credentials. The message of a failed request starts with `error_prefix`, and
/// the check `identity.unique`, which reads this host's Node, is left to report the cause.
pub(super) fn read_as_kubelet<T>(
    facts: &Facts,
    error_prefix: &str,
    requests: impl AsyncFnOnce(&HttpClient) -> Result<T, RequestError>,
) -> FactResult<T> {
    facts.require_api_server()?;
    let result = facts.kubelet_client()?.call(requests)?;
    result.map_err(|error| FactError::explained_by_check("identity.unique", format!("{error_prefix}: {error}")))
}

/// Requests the kubelet's `/healthz`. Returns `None` if the kubelet is configured not to serve it.
pub fn query_kubelet_health(facts: &Facts) -> FactResult<Option<Result<(), RequestError>>> {
    let Some(endpoint) = &facts.kubelet_config()?.healthz_endpoint else {
        return Ok(None);
    };
    Ok(Some(block_on(get_healthz(endpoint))?))
}

async fn get_healthz(endpoint: &Endpoint) -> Result<(), RequestError> {
    let use_tls = false;
    let client = HttpClient::connect(endpoint, use_tls, &Credentials::default()).await?;
    let reply = client.get("/healthz").await?;
    if reply.status == 200 {
        return Ok(());
    }
    // The line of a failed health check starts with `[-]`.
    match reply.text().lines().find(|line| line.starts_with("[-]")) {
        Some(failed_check) => Err(RequestError::Status(reply.status, failed_check.to_owned())),
        // `json` turns an error status into an error with the server's message.
        None => reply.json(),
    }
}

/// Returns the readiness checks that fail in this control plane's own API server. It uses the kubelet's credentials, in
/// case the server refuses anonymous requests.
pub fn query_local_api_readiness(facts: &Facts) -> FactResult<Result<Vec<String>, RequestError>> {
    let api_client = facts.own_api_server_client(facts.kubelet_credentials())?;
    Ok(api_client.call(api::get_failed_readiness_checks)?)
}

pub fn list_node_names(facts: &Facts) -> FactResult<Vec<String>> {
    facts.read_as_admin("the Nodes cannot be listed", nodes::list_names)
}

pub fn scan_services(facts: &Facts) -> FactResult<ServiceScan> {
    facts.read_as_admin("the Services cannot be read", services::scan)
}
