//! What is known about the cluster's other hosts, so that a request costs the same in a pool of any size.
//!
//! It is read anew in each round of `cleanup`, and so may be that much out of date.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use joinwright_common::sha256_hex;

use crate::kube::enrolments::Enrolment;

/// A host installs its packages between its offer and its enrolment. Its machine-id is remembered for this long.
const APPLICANT_LIFETIME: Duration = Duration::from_secs(3600);
/// Above this many, no further applicant is remembered. It is the number of nodes that a cluster may have.
const MAX_APPLICANTS: usize = 10_000;
const MACHINE_ID_HASH_DIGITS: usize = 16;

/// A host that has got an offer, and has not enrolled yet.
struct ApplicantRecord {
    machine_id_hash: String,
    /// A hash, so that a caller cannot choose its size.
    mac_hash: Option<String>,
    since: Instant,
}

#[derive(Default)]
pub struct HostIndex {
    /// The names of the Nodes that are neither in the bundle nor enrolled, by address. `None` until the first round.
    pub unknown_nodes: Option<BTreeMap<IpAddr, String>>,
    /// The name of each enrolled host, by its primary address. A name also stands for the host's key.
    enrolled_names: BTreeMap<IpAddr, Box<str>>,
    /// The address of an enrolled host, by the hash of its machine-id.
    enrolled_ids: BTreeMap<Box<str>, IpAddr>,
    applicants: BTreeMap<IpAddr, ApplicantRecord>,
    /// The address of each applicant, by the hash of its machine-id.
    applicant_ids: BTreeMap<String, IpAddr>,
}

pub fn hash_machine_id(id: &str) -> String {
    sha256_hex(id.to_ascii_lowercase().as_bytes())[..MACHINE_ID_HASH_DIGITS].to_owned()
}

impl HostIndex {
    /// Replaces what is known about the enrolled hosts, and forgets the applicants that have given up.
    pub fn set_enrolments(&mut self, enrolments: &[Enrolment], now: Instant) {
        self.enrolled_names.clear();
        self.enrolled_ids.clear();
        for enrolment in enrolments {
            self.add_enrolment(enrolment);
        }
        self.applicants
            .retain(|_, applicant| now - applicant.since < APPLICANT_LIFETIME);
        self.applicant_ids
            .retain(|_, address| self.applicants.contains_key(address));
    }

    pub fn add_enrolment(&mut self, enrolment: &Enrolment) {
        let address = enrolment.node.addresses.primary();
        self.enrolled_names.insert(address, enrolment.node.name.as_str().into());
        if let Some(hash) = &enrolment.machine_id_hash {
            self.enrolled_ids.insert(hash.as_str().into(), address);
            if self.applicant_ids.get(hash) == Some(&address) {
                self.remove_applicant(address);
            }
        }
    }

    pub fn enrolled_count(&self) -> usize {
        self.enrolled_names.len()
    }

    /// Whether the node with this name is enrolled at one of `addresses`.
    pub fn is_enrolled(&self, name: &str, addresses: &[IpAddr]) -> bool {
        let mut names = addresses.iter().filter_map(|address| self.enrolled_names.get(address));
        names.any(|enrolled| **enrolled == *name)
    }

    /// Returns the address of an enrolled host whose machine-id has this hash.
    pub fn find_enrolled(&self, hash: &str) -> Option<IpAddr> {
        self.enrolled_ids.get(hash).copied()
    }

    /// Records that the host at `address` has this machine-id. If another applicant had it first, returns its address.
    pub fn add_applicant(&mut self, hash: &str, address: IpAddr, mac: Option<&str>, now: Instant) -> Option<IpAddr> {
        let mac_hash = mac.map(|mac| sha256_hex(mac.as_bytes()));
        self.remove_applicant(address);
        if let Some(&first) = self.applicant_ids.get(hash) {
            let is_same_host = mac_hash.is_some() && self.applicants[&first].mac_hash == mac_hash;
            if !is_same_host {
                return Some(first);
            }
            self.remove_applicant(first);
        }
        if self.applicants.len() < MAX_APPLICANTS {
            let record = ApplicantRecord {
                machine_id_hash: hash.to_owned(),
                mac_hash,
                since: now,
            };
            self.applicants.insert(address, record);
            self.applicant_ids.insert(hash.to_owned(), address);
        }
        None
    }

    fn remove_applicant(&mut self, address: IpAddr) {
        if let Some(applicant) = self.applicants.remove(&address) {
            self.applicant_ids.remove(&applicant.machine_id_hash);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));
    const SECOND: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 2));

    #[test]
    fn the_first_applicant_keeps_a_machine_id_until_it_has_another_or_has_given_up() {
        let start = Instant::now();
        let mut index = HostIndex::default();
        assert_eq!(index.add_applicant("a", FIRST, None, start), None);
        assert_eq!(index.add_applicant("a", SECOND, None, start), Some(FIRST));
        assert_eq!(index.add_applicant("a", FIRST, None, start), None);

        assert_eq!(index.add_applicant("b", FIRST, None, start), None);
        assert_eq!(index.add_applicant("a", SECOND, None, start), None);
        assert_eq!(index.applicant_ids.len(), 2);

        index.set_enrolments(&[], start + APPLICANT_LIFETIME);
        assert!(index.applicants.is_empty() && index.applicant_ids.is_empty());
    }

    #[test]
    fn an_applicant_at_a_new_address_is_no_clone_of_itself() {
        let now = Instant::now();
        let mut index = HostIndex::default();
        assert_eq!(index.add_applicant("a", FIRST, Some("01"), now), None);
        assert_eq!(index.add_applicant("a", SECOND, Some("01"), now), None);
        assert_eq!(index.add_applicant("a", FIRST, Some("02"), now), Some(SECOND));
    }

    #[test]
    fn an_enrolled_hosts_machine_id_is_forgotten_together_with_its_record() {
        let node = serde_json::json!({"name": "web-1", "addresses": [FIRST], "roles": ["worker"]});
        let record = serde_json::json!({"pool": "web", "node": node, "key": "", "machineIdHash": "a"});
        let now = Instant::now();
        let mut index = HostIndex::default();
        index.add_applicant("a", FIRST, None, now);
        index.set_enrolments(&[serde_json::from_value(record).unwrap()], now);
        assert_eq!(index.find_enrolled("a"), Some(FIRST));
        assert!(index.is_enrolled("web-1", &[SECOND, FIRST]) && !index.is_enrolled("web-2", &[FIRST]));

        index.set_enrolments(&[], now);
        assert_eq!(index.find_enrolled("a"), None);
        assert_eq!(index.add_applicant("a", SECOND, None, now), None);
    }
}
