//! What is known about the cluster's other hosts, so that an enrolment costs the same in a pool of any size.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use joinwright_common::sha256_hex;

/// A host installs its packages between its first request and its enrolment. Its machine-id is remembered for this long.
const CLAIM_LIFETIME: Duration = Duration::from_secs(3600);
/// Above this many machine-ids, no new one is remembered. It is twice the number of nodes that a cluster may have.
const MAX_CLAIMS: usize = 20_000;
const MACHINE_ID_HASH_DIGITS: usize = 16;

/// The host that was first seen with a machine-id.
struct Claim {
    address: IpAddr,
    last_seen_at: Instant,
}

#[derive(Default)]
pub struct HostIndex {
    /// The names of the Nodes that are neither in the bundle nor enrolled, by address. `None` until the Nodes have been
    /// read.
    pub unknown_nodes: Option<BTreeMap<IpAddr, String>>,
    /// By the hash of the machine-id.
    claims: BTreeMap<String, Claim>,
}

pub fn hash_machine_id(id: &str) -> String {
    sha256_hex(id.to_ascii_lowercase().as_bytes())[..MACHINE_ID_HASH_DIGITS].to_owned()
}

impl HostIndex {
    /// Records that the host at `address` has this machine-id. If another host had it first, returns that one's address.
    pub fn claim_machine_id(&mut self, hash: &str, address: IpAddr, now: Instant) -> Option<IpAddr> {
        let is_full = self.claims.len() >= MAX_CLAIMS;
        match self.claims.get_mut(hash) {
            Some(claim) if claim.address != address => return Some(claim.address),
            Some(claim) => claim.last_seen_at = now,
            None if is_full => {}
            None => {
                let last_seen_at = now;
                self.claims.insert(hash.to_owned(), Claim { address, last_seen_at });
            }
        }
        None
    }

    /// Forgets the machine-ids of the hosts that have not been seen for long.
    pub fn remove_old_claims(&mut self, now: Instant) {
        self.claims
            .retain(|_, claim| now.duration_since(claim.last_seen_at) < CLAIM_LIFETIME);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_host_keeps_a_machine_id_until_it_has_been_gone_for_long() {
        let [first, second] = [1, 2].map(|number| IpAddr::from([192, 0, 2, number]));
        let start = Instant::now();
        let mut index = HostIndex::default();
        assert_eq!(index.claim_machine_id("a", first, start), None);
        assert_eq!(index.claim_machine_id("a", second, start), Some(first));
        assert_eq!(index.claim_machine_id("b", second, start), None);

        let later = start + CLAIM_LIFETIME;
        assert_eq!(index.claim_machine_id("b", second, later), None);
        index.remove_old_claims(later);
        assert_eq!(index.claim_machine_id("a", second, later), None);
        assert_eq!(index.claim_machine_id("b", first, later), Some(second));
    }
}
