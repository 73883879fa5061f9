//! Decides whether a snapshot is this cluster's.
//!
//! etcd's ids do not tell: a snapshot has no cluster id, and every restore changes the members' ids.

use anyhow::{Result, bail, ensure};
use joinwright_model::join;
use joinwright_model::net::{Endpoint, EtcdUrl};
use joinwright_model::plan::Plan;

use super::contents::Contents;
use crate::etcd::Member;

/// What this host knows of its cluster.
pub struct ClusterIdentity {
    ca_hash: String,
    endpoint: Endpoint,
    peer_urls: Vec<EtcdUrl>,
}

impl ClusterIdentity {
    pub fn of(plan: &Plan) -> Self {
        Self {
            ca_hash: plan.kubernetes.ca_hash.clone(),
            endpoint: plan.kubernetes.endpoint.clone(),
            peer_urls: plan.etcd.members.iter().map(|member| member.peer_url.clone()).collect(),
        }
    }

    /// Fails if `contents` are another cluster's. Otherwise says what shows that they are this one's.
    pub fn compare(&self, contents: &Contents) -> Result<String> {
        let mut matches = Vec::new();
        let own = &self.ca_hash;
        if let Some(stored) = &contents.ca_hashes {
            ensure!(
                stored.contains(own),
                "it is another cluster's: its CA is {}, and this cluster's is {own}",
                join(stored, " and ")
            );
            matches.push("CA");
        }

        // Clusters may share a CA, and the CA cannot be read if ConfigMaps are encrypted.
        let stored_endpoint = contents.endpoint.as_ref().and_then(|text| text.parse().ok());
        let has_endpoint = stored_endpoint.as_ref() == Some(&self.endpoint);
        let is_own_member = |member: &Member| self.peer_urls.iter().any(|url| member.has_peer_url(url));
        let has_member = contents.members.iter().any(is_own_member);
        if !has_endpoint && !has_member {
            bail!(
                "it is another cluster's: it has neither this cluster's API endpoint nor one of its etcd members, \
                 but {}",
                join(contents.members.iter().map(Member::label_with_urls), " and ")
            );
        }
        if has_endpoint {
            matches.push("API endpoint");
        }
        if has_member {
            matches.push("etcd addresses");
        }
        Ok(format!("it has this cluster's {}", join(matches, ", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::fixtures::member;

    fn compare(ca_hash: Option<&str>, endpoint: Option<&str>, member_address: u8) -> String {
        let identity = ClusterIdentity {
            ca_hash: "ours".to_owned(),
            endpoint: "api.example:6443".parse().unwrap(),
            peer_urls: vec!["https://192.0.2.11:2380".parse().unwrap()],
        };
        let contents = Contents {
            ca_hashes: ca_hash.map(|hash| vec!["next".to_owned(), hash.to_owned()]),
            endpoint: endpoint.map(str::to_owned),
            members: vec![member("cp1", member_address)],
            ..Contents::default()
        };
        identity.compare(&contents).unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn another_ca_is_refused_even_at_the_same_addresses() {
        assert!(compare(Some("theirs"), Some("api.example:6443"), 11).starts_with("it is another cluster's: its CA"));
    }

    #[test]
    fn a_shared_or_unreadable_ca_is_not_enough() {
        assert!(compare(Some("ours"), Some("other.example:6443"), 99).contains("has neither"));
        assert!(compare(None, None, 99).contains("has neither"));
    }

    #[test]
    fn replaced_hosts_and_encrypted_config_maps_are_accepted() {
        let with_new_hosts = compare(Some("ours"), Some("api.example"), 99);
        assert_eq!(with_new_hosts, "it has this cluster's CA, API endpoint");
        assert_eq!(compare(None, None, 11), "it has this cluster's etcd addresses");
    }
}
