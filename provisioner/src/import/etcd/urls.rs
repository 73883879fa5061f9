//! Helpers for the URLs in the settings of etcd and its clients.

use joinwright_model::net::EtcdUrl;

/// The flag with the URLs that a member advertises to the other members.
pub const ADVERTISE_PEER_URLS_FLAG: &str = "initial-advertise-peer-urls";

/// The flag with the URLs that a member advertises to clients.
pub const ADVERTISE_CLIENT_URLS_FLAG: &str = "advertise-client-urls";

/// Returns the host name or address in `url`. Returns `None` if the URL is invalid, or has a loopback or wildcard
/// address, which identifies no host.
pub fn non_local_host_in_url(url: &str) -> Option<String> {
    let endpoint = url.parse::<EtcdUrl>().ok()?.endpoint;
    let is_wildcard = endpoint.address().is_some_and(|address| address.is_unspecified());
    if endpoint.is_loopback() || is_wildcard {
        return None;
    }
    Some(endpoint.host.to_string())
}
