//! The little that the agent asks of the API server.

pub mod nodes;
pub mod pods;
pub mod services;

use joinwright_model::plan::Kubelet;
use joinwright_model::versions::Version;
use serde::Deserialize;
use serde_json::Value as Json;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::host::network::https::{Client, RequestError};
pub use nodes::{Node, node};

/// Small, so that a large cluster costs time and not memory.
const PAGE: usize = 50;
const JSON: &str = "application/json";

#[derive(Debug, Clone)]
pub struct Server {
    /// `None` if it tells only callers that it knows.
    pub version: Option<Version>,
    pub clock_lead: Option<time::Duration>,
}

pub async fn server(client: &Client) -> Result<Server, RequestError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Answer {
        git_version: String,
    }
    let reply = client.get("/version").await?;
    let version = match reply.status {
        401 | 403 => None,
        _ => Version::find_in(&reply.json::<Answer>()?.git_version),
    };
    Ok(Server {
        version,
        clock_lead: reply.clock_lead,
    })
}

/// The parts of the API server that say that they are not ready.
pub async fn unready_parts(client: &Client) -> Result<Vec<String>, RequestError> {
    let reply = client.get("/readyz").await?;
    let parts: Vec<_> = reply
        .text()
        .lines()
        .filter_map(|line| line.strip_prefix("[-]"))
        .map(str::to_owned)
        .collect();
    if reply.status == 200 || !parts.is_empty() {
        Ok(parts)
    } else {
        reply.json()
    }
}

fn text(value: &Json) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn items(list: &Json) -> impl Iterator<Item = &Json> + Clone {
    list.as_array().into_iter().flatten()
}

async fn find(client: &Client, path: &str) -> Result<Option<Json>, RequestError> {
    let reply = client.get(path).await?;
    if reply.status == 404 { Ok(None) } else { reply.json() }
}

/// What `slim` keeps of each item of a list, or of each row of a table. `path` ends in `?` or `&`.
async fn list<T>(
    client: &Client,
    media_type: &str,
    path: &str,
    slim: impl Fn(&Json) -> Option<T>,
) -> Result<Vec<T>, RequestError> {
    let (mut kept, mut token) = (Vec::new(), String::new());
    let size = if media_type == JSON { PAGE } else { 10 * PAGE };
    loop {
        let page: Json = client
            .get_as(media_type, &format!("{path}limit={size}&continue={token}"))
            .await?
            .json()?;
        kept.extend(items(&page["items"]).chain(items(&page["rows"])).filter_map(&slim));
        let next = text(&page["metadata"]["continue"]);
        if next.is_empty() || next == token {
            return Ok(kept);
        }
        token = next;
    }
}

/// One of the documents that kubeadm keeps in kube-system; `None` if there is no such ConfigMap.
pub async fn stored_settings(client: &Client, name: &str, key: &str) -> Result<Option<Json>, RequestError> {
    let map = find(client, &format!("/api/v1/namespaces/kube-system/configmaps/{name}")).await?;
    // The parser's message could quote a secret.
    let unreadable = |_| RequestError::Other(format!("its {name} is not valid YAML"));
    map.map(|map| serde_yaml::from_str(map["data"][key].as_str().unwrap_or("{}")).map_err(unreadable))
        .transpose()
}

/// The kubelet settings that kubeadm hands to every joining node.
pub async fn shared_kubelet(client: &Client) -> Result<Kubelet, RequestError> {
    let settings = stored_settings(client, "kubelet-config", "kubelet").await?;
    serde_json::from_value(settings.ok_or(RequestError::Other("it has no kubelet-config".to_owned()))?)
        .map_err(|error| RequestError::Other(format!("its kubelet-config is unreadable: {error}")))
}

#[derive(Debug, Clone, Copy)]
pub struct CreationTimes {
    pub cluster: OffsetDateTime,
    /// `None` if there is no such Node.
    pub node: Option<OffsetDateTime>,
}

/// The cluster's is that of the oldest of the first objects that a kubelet may read. Any one may have been made again.
pub async fn creation_times(client: &Client, node: &str) -> Result<CreationTimes, RequestError> {
    let created = async |path: &str| -> Result<_, RequestError> {
        let object = find(client, path).await?;
        Ok(object.and_then(|it| OffsetDateTime::parse(&text(&it["metadata"]["creationTimestamp"]), &Rfc3339).ok()))
    };
    let service = created("/api/v1/namespaces/default/services/kubernetes").await?;
    let config = created("/api/v1/namespaces/kube-system/configmaps/kubeadm-config")
        .await
        .unwrap_or(None);
    let cluster = service.into_iter().chain(config).min();
    let cluster = cluster.ok_or(RequestError::Other("it has no Service `kubernetes`".to_owned()))?;
    Ok(CreationTimes {
        cluster,
        node: created(&format!("/api/v1/nodes/{node}")).await?,
    })
}
