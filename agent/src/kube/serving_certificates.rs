//! Approves a kubelet's request for its serving certificate, which Kubernetes never does by itself.
//!
//! Whoever has such a certificate can pose as any server that it names, the API server too. So a request is approved
//! only for the name and the addresses of the node that sent it, as the bundle or its agent's certificate has them.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::x509::{AltName, SigningRequest};
use joinwright_model::plan::ClusterNode;
use serde_json::{Value as Json, json};

use super::api::request::list_objects;
use super::json::{elements, string_or_empty};
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;

const PATH: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const SIGNER: &str = "kubernetes.io/kubelet-serving";
const NODE_USER_PREFIX: &str = "system:node:";
const NODES_GROUP: &str = "system:nodes";
const ALLOWED_USAGES: [&str; 3] = ["digital signature", "key encipherment", "server auth"];

/// A CertificateSigningRequest that has been neither approved nor denied.
pub struct PendingRequest {
    pub name: String,
    /// The user that sent it.
    pub user: String,
    resource_version: String,
    /// Why it must not be approved, if so.
    pub objection: Option<String>,
}

/// Lists the pending requests, and judges each. `find_node` returns the node with a name, if the cluster has one.
pub async fn list_pending(
    client: &HttpClient,
    find_node: &impl Fn(&str) -> Option<ClusterNode>,
) -> Result<Vec<PendingRequest>, RequestError> {
    let path = format!("{PATH}?fieldSelector=spec.signerName={SIGNER}&");
    list_objects(client, &path, |object| {
        let is_pending = elements(&object["status"]["conditions"]).next().is_none();
        is_pending.then(|| PendingRequest {
            name: string_or_empty(&object["metadata"]["name"]),
            user: string_or_empty(&object["spec"]["username"]),
            resource_version: string_or_empty(&object["metadata"]["resourceVersion"]),
            objection: check_request(&object["spec"], find_node)
                .err()
                .map(|error| format!("{error:#}")),
        })
    })
    .await
}

/// Approves the request. Returns false if it has changed since it was listed, as when another agent was faster.
pub async fn approve(client: &HttpClient, request: &PendingRequest) -> Result<bool, RequestError> {
    let patch = json!({
        "metadata": {"resourceVersion": request.resource_version},
        "status": {"conditions": [{
            "type": "Approved",
            "status": "True",
            "reason": "JoinwrightApproved",
            "message": "It asks only for the name and the addresses of this node.",
        }]},
    });
    let name = percent_encoding::utf8_percent_encode(&request.name, percent_encoding::NON_ALPHANUMERIC);
    let reply = client.patch(&format!("{PATH}/{name}/approval"), &patch).await?;
    if matches!(reply.status, 404 | 409) {
        return Ok(false);
    }
    reply.json::<Json>().map(|_| true)
}

fn check_request(spec: &Json, find_node: &impl Fn(&str) -> Option<ClusterNode>) -> Result<()> {
    ensure!(spec["signerName"] == SIGNER, "it is for another signer");
    let user = string_or_empty(&spec["username"]);
    let is_in_nodes_group = elements(&spec["groups"]).any(|group| group == NODES_GROUP);
    let node_name = user.strip_prefix(NODE_USER_PREFIX).filter(|_| is_in_nodes_group);
    let node_name = node_name.context("it does not come from a kubelet")?;
    let node = find_node(node_name).filter(|node| node.roles.runs_kubelet());
    let node = node.context("this control plane's bundle has no such node, and no such agent has checked in")?;

    let is_allowed = |usage: &Json| ALLOWED_USAGES.iter().any(|allowed| usage == allowed);
    ensure!(elements(&spec["usages"]).all(is_allowed), "it is not only for a server");

    let request = SigningRequest::from_pem(&BASE64_STANDARD.decode(string_or_empty(&spec["request"]))?)?;
    ensure!(
        request.common_names == [user.as_str()] && request.organizations == [NODES_GROUP],
        "its subject is not that node"
    );
    ensure!(!request.alt_names.is_empty(), "it has no name or address");
    for name in &request.alt_names {
        let is_own = match name {
            AltName::Dns(name) => name == node_name,
            AltName::Address(address) => node.addresses.iter().any(|own| own == *address),
            AltName::Uri(_) => false,
        };
        ensure!(
            is_own,
            "it asks for {name}, which the cluster file does not give that node"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};

    use super::*;
    use crate::checks::fixture::control_plane;

    /// Returns the objection to a request that `user` sends, for the subject `subject` and with `names`.
    fn objection(user: &str, subject: &str, names: &[&str], edit: fn(&mut CertificateParams, &mut Json)) -> String {
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, NODES_GROUP);
        params.distinguished_name.push(DnType::CommonName, subject);
        let mut spec =
            json!({"signerName": SIGNER, "username": user, "groups": [NODES_GROUP], "usages": ["server auth"]});
        edit(&mut params, &mut spec);

        let request = params.serialize_request(&KeyPair::generate().unwrap()).unwrap();
        spec["request"] = BASE64_STANDARD.encode(request.pem().unwrap()).into();
        let result = check_request(&spec, &|name| control_plane().find_node(name).cloned());
        result.err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn only_a_nodes_own_name_and_addresses_are_approved() {
        let w1 = "system:node:w1";
        let own = ["w1", "192.0.2.21"];
        assert_eq!(objection(w1, w1, &own, |_, _| {}), "");

        let add_email = |params: &mut CertificateParams, _: &mut Json| {
            params
                .subject_alt_names
                .push(SanType::Rfc822Name("a@b.example".try_into().unwrap()));
        };
        for (found, expected) in [
            (
                objection(w1, w1, &["w1", "192.0.2.11"], |_, _| {}),
                "asks for 192.0.2.11",
            ),
            (
                objection(w1, w1, &["kubernetes", "192.0.2.21"], |_, _| {}),
                "asks for kubernetes",
            ),
            (objection(w1, w1, &[], |_, _| {}), "no name"),
            (objection(w1, w1, &own, add_email), "unexpected type"),
            (objection(w1, "system:node:cp1", &own, |_, _| {}), "subject"),
            (
                objection("system:node:w9", "system:node:w9", &["w9"], |_, _| {}),
                "no such node",
            ),
            (
                objection("system:bootstrap:abc", w1, &own, |_, _| {}),
                "not come from a kubelet",
            ),
            (
                objection(w1, w1, &own, |_, spec| spec["groups"] = json!([])),
                "not come from a kubelet",
            ),
            (
                objection(w1, w1, &own, |_, spec| spec["usages"] = json!(["client auth"])),
                "only for a server",
            ),
        ] {
            assert!(found.contains(expected), "{found:?} lacks {expected:?}");
        }
    }
}
