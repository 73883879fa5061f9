//! Gets one object from the API server, or lists objects page by page.

use serde_json::Value as Json;

use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::json::{elements, string_or_empty};

/// Pages are small, so that listing a large cluster costs time rather than memory.
const OBJECTS_PER_PAGE: usize = 50;
const TABLE_ROWS_PER_PAGE: usize = 10 * OBJECTS_PER_PAGE;
pub const TABLE_MEDIA_TYPE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// Gets the object at `path`. Returns `None` if it does not exist.
pub async fn get_object(client: &HttpClient, path: &str) -> Result<Option<Json>, RequestError> {
    let reply = client.get(path).await?;
    if reply.status == 404 {
        return Ok(None);
    }
    reply.json()
}

/// Lists the objects at `path`, and converts each with `parse`, which returns `None` to skip an object. `path` must end
/// in `?` or `&`.
pub async fn list_objects<T>(
    client: &HttpClient,
    path: &str,
    parse: impl FnMut(&Json) -> Option<T>,
) -> Result<Vec<T>, RequestError> {
    list_all_pages(client, "application/json", OBJECTS_PER_PAGE, path, parse).await
}

/// Like [`list_objects`], but asks for a table, as `kubectl get` does, and passes its rows to `parse`.
pub async fn list_table_rows<T>(
    client: &HttpClient,
    path: &str,
    parse: impl FnMut(&Json) -> Option<T>,
) -> Result<Vec<T>, RequestError> {
    list_all_pages(client, TABLE_MEDIA_TYPE, TABLE_ROWS_PER_PAGE, path, parse).await
}

async fn list_all_pages<T>(
    client: &HttpClient,
    media_type: &str,
    page_size: usize,
    path: &str,
    mut parse: impl FnMut(&Json) -> Option<T>,
) -> Result<Vec<T>, RequestError> {
    let mut parsed = Vec::new();
    let mut continue_token = String::new();
    loop {
        let page_path = format!("{path}limit={page_size}&continue={continue_token}");
        let page: Json = client.get_with_accept(media_type, &page_path).await?.json()?;
        let entries = elements(&page["items"]).chain(elements(&page["rows"]));
        parsed.extend(entries.filter_map(&mut parse));

        let next_token = string_or_empty(&page["metadata"]["continue"]);
        if next_token.is_empty() || next_token == continue_token {
            return Ok(parsed);
        }
        continue_token = next_token;
    }
}
