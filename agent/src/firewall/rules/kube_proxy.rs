//! The chains that kube-proxy makes for each Service and each of its pods.
//!
//! They can be nearly all of a host's rules, and whatever enters one is sent on to a pod. So the readers
//! leave them out, and take a jump to one as that end.

pub const TABLE: &str = "kube-proxy";

pub fn leads_to_a_pod(table: &str, chain: &str) -> bool {
    let starts_with = |starts: &[&str]| starts.iter().any(|start| chain.starts_with(start));
    match table {
        "nat" => starts_with(&["KUBE-SVC-", "KUBE-SVL-", "KUBE-SEP-"]),
        // Not service-endpoints-check.
        TABLE => starts_with(&["service-", "endpoint-"]) && chain.contains('/'),
        _ => false,
    }
}
