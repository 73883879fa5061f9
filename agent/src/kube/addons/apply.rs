//! Applies one object server-side, as `kubectl apply --server-side --force-conflicts` does.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

use crate::host::network::https::{HttpClient, HttpResponse};
use crate::host::network::request_error::RequestError;
use crate::kube::api::request::get_object;
use crate::kube::json::{elements, string_or_empty};

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
const MAX_QUOTED_CHARS: usize = 1000;

/// How the API server took an object.
#[derive(Debug, PartialEq, Eq)]
pub enum ApplyOutcome {
    Applied,
    /// It has no such kind in that API version. A CRD may be about to add it.
    UnknownKind,
    /// It may take the object later. This is its message.
    NotYet(String),
    /// It will never take the object. This is its message.
    Rejected(String),
}

/// Applies `object`. The fields that `field_manager` has set before, and that `object` lacks, are removed.
pub async fn apply_object(
    client: &HttpClient,
    object: &Json,
    field_manager: &str,
) -> Result<ApplyOutcome, RequestError> {
    let Some(path) = find_path(client, object).await? else {
        return Ok(ApplyOutcome::UnknownKind);
    };
    let reply = client
        .apply(&format!("{path}?fieldManager={field_manager}&force=true"), object)
        .await?;
    Ok(read_outcome(&reply, object))
}

/// Returns the object's URL path, or `None` if the API server does not know its kind.
async fn find_path(client: &HttpClient, object: &Json) -> Result<Option<String>, RequestError> {
    let escape = |text: &str| utf8_percent_encode(text, ESCAPED_IN_PATH).to_string();
    let api_version = string_or_empty(&object["apiVersion"]);
    let mut path = match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(&api_version)),
    };

    let discovery = get_object(client, &path).await?.unwrap_or_default();
    let is_subresource = |resource: &Json| string_or_empty(&resource["name"]).contains('/');
    let mut resources = elements(&discovery["resources"]);
    let Some(resource) = resources.find(|resource| resource["kind"] == object["kind"] && !is_subresource(resource))
    else {
        return Ok(None);
    };

    let metadata = &object["metadata"];
    if resource["namespaced"] == true {
        let namespace = metadata["namespace"].as_str().filter(|name| !name.is_empty());
        path += &format!("/namespaces/{}", escape(namespace.unwrap_or("default")));
    }
    let name = escape(&string_or_empty(&metadata["name"]));
    Ok(Some(format!("{path}/{}/{name}", string_or_empty(&resource["name"]))))
}

fn read_outcome(reply: &HttpResponse, object: &Json) -> ApplyOutcome {
    if (200..300).contains(&reply.status) {
        return ApplyOutcome::Applied;
    }
    let status: Json = serde_json::from_str(&reply.text()).unwrap_or_default();
    classify_error(reply.status, &status, object["kind"] == "Secret")
}

/// `status` is the reply's body.
fn classify_error(code: u16, status: &Json, is_secret: bool) -> ApplyOutcome {
    let message = string_or_empty(&status["message"]);
    let lacks_namespace = status["details"]["kind"] == "namespaces";
    let may_pass_later = match code {
        404 if !lacks_namespace => return ApplyOutcome::UnknownKind,
        // A new namespace gets its default ServiceAccount a moment later.
        403 => message.contains("serviceaccount \"default\" not found"),
        409 | 429 | 502..=504 => true,
        // An object that does not fit its schema gets this status too, like one whose webhook is not up yet.
        500 => !message.contains("failed to create typed patch object") && !message.contains("failed to convert"),
        _ => false,
    };

    let quoted = if is_secret && !lacks_namespace {
        format!("HTTP {code} (its message is hidden, because it may quote the Secret)")
    } else if message.is_empty() {
        format!("HTTP {code}")
    } else {
        message.chars().take(MAX_QUOTED_CHARS).collect()
    };
    if may_pass_later {
        ApplyOutcome::NotYet(quoted)
    } else {
        ApplyOutcome::Rejected(quoted)
    }
}

/// Names an object as in `DaemonSet kube-flannel/kube-flannel-ds`.
pub fn describe(object: &Json) -> String {
    let kind = string_or_empty(&object["kind"]);
    let name = string_or_empty(&object["metadata"]["name"]);
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{kind} {namespace}/{name}"),
        None => format!("{kind} {name}"),
    }
}
