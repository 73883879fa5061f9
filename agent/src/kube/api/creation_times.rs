//! Finds out when the cluster and one of its Nodes were created.

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::nodes::node_path;
use super::request::get_object;
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::json::string_or_empty;

const KUBERNETES_SERVICE: &str = "/api/v1/namespaces/default/services/kubernetes";
const KUBEADM_CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";

/// When the cluster and one of its Nodes were created.
#[derive(Debug, Clone, Copy)]
pub struct CreationTimes {
    pub cluster: OffsetDateTime,
    /// `None` if there is no such Node.
    pub node: Option<OffsetDateTime>,
}

/// Gets the creation times of the cluster and of the Node `node_name`.
///
/// The cluster's age is taken from two objects that are created with it, and that a kubelet may read. Either may have
/// been deleted and created again since, so the older one counts.
pub async fn get_creation_times(client: &HttpClient, node_name: &str) -> Result<CreationTimes, RequestError> {
    let service_created = get_creation_time(client, KUBERNETES_SERVICE).await?;
    let config_map_created = get_creation_time(client, KUBEADM_CONFIG_MAP).await.unwrap_or(None);
    let Some(cluster) = service_created.into_iter().chain(config_map_created).min() else {
        return Err(RequestError::Other("it has no Service `kubernetes`".to_owned()));
    };
    let node = get_creation_time(client, &node_path(node_name)).await?;
    Ok(CreationTimes { cluster, node })
}

async fn get_creation_time(client: &HttpClient, path: &str) -> Result<Option<OffsetDateTime>, RequestError> {
    let Some(object) = get_object(client, path).await? else {
        return Ok(None);
    };
    let timestamp = string_or_empty(&object["metadata"]["creationTimestamp"]);
    Ok(OffsetDateTime::parse(&timestamp, &Rfc3339).ok())
}
