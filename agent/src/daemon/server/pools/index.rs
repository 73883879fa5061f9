//! What is known about the cluster's other hosts, so that a request costs the same in a pool of any size.
//!
//! It is read anew in each round of `cleanup`, and so may be that much out of date.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use joinwright_common::sha256_hex;

use crate::daemon::server::short_hash::ShortHash;
use crate::kube::enrolments::Enrolment;

/// A host installs its packages between its offer and its enrolment. Its machine-id is remembered for this long.
const APPLICANT_LIFETIME: Duration = Duration::from_secs(3600);
/// Above this many, no further applicant is remembered. It is the number of nodes that a cluster may have.
const MAX_APPLICANTS: usize = 10_000;
const MACHINE_ID_HASH_DIGITS: usize = 16;

/// A host that has got an offer, and has not enrolled yet.
struct ApplicantRecord {
    machine_id: ShortHash,
    mac: Option<ShortHash>,
    since: Instant,
}

#[derive(Default)]
pub struct EnrolledHosts {
    /// The name of each host, by its primary address. A name also stands for the host's key.
    names: BTreeMap<IpAddr, ShortHash>,
    /// The address of each host, by its machine-id.
    addresses: BTreeMap<ShortHash, IpAddr>,
}

impl EnrolledHosts {
    pub fn add(&mut self, enrolment: &Enrolment) {
        let address = enrolment.node.addresses.primary();
        self.names.insert(address, ShortHash::of(enrolment.node.name.as_str()));
        if let Some(hash) = &enrolment.machine_id_hash {
            self.addresses.insert(ShortHash::of(hash), address);
        }
    }
}

#[derive(Default)]
pub struct HostIndex {
    /// The names of the Nodes that are neither in the bundle nor enrolled, by address. `None` until the first round.
    pub unknown_nodes: Option<BTreeMap<IpAddr, String>>,
    enrolled: EnrolledHosts,
    applicants: BTreeMap<IpAddr, ApplicantRecord>,
    /// The address of each applicant, by its machine-id.
    applicant_ids: BTreeMap<ShortHash, IpAddr>,
}

pub fn hash_machine_id(id: &str) -> String {
    sha256_hex(id.to_ascii_lowercase().as_bytes())[..MACHINE_ID_HASH_DIGITS].to_owned()
}

impl HostIndex {
    /// Replaces what is known about the enrolled hosts, and forgets the applicants that have enrolled or given up.
    pub fn set_enrolled(&mut self, enrolled: EnrolledHosts, now: Instant) {
        self.applicants.retain(|address, applicant| {
            let has_enrolled = enrolled.addresses.get(&applicant.machine_id) == Some(address);
            !has_enrolled && now - applicant.since < APPLICANT_LIFETIME
        });
        self.applicant_ids
            .retain(|_, address| self.applicants.contains_key(address));
        self.enrolled = enrolled;
    }

    pub fn add_enrolment(&mut self, enrolment: &Enrolment) {
        self.enrolled.add(enrolment);
        self.remove_applicant(enrolment.node.addresses.primary());
    }

    pub fn enrolled_count(&self) -> usize {
        self.enrolled.names.len()
    }

    /// Whether the node with this name is enrolled at one of `addresses`.
    pub fn is_enrolled(&self, name: &str, addresses: &[IpAddr]) -> bool {
        let mut names = addresses.iter().filter_map(|address| self.enrolled.names.get(address));
        names.any(|enrolled| *enrolled == ShortHash::of(name))
    }

    /// Returns the address of an enrolled host whose machine-id has this hash.
    pub fn find_enrolled(&self, hash: &str) -> Option<IpAddr> {
        self.enrolled.addresses.get(&ShortHash::of(hash)).copied()
    }

    /// Records that the host at `address` has this machine-id. If another applicant had it first, returns its address.
    pub fn add_applicant(&mut self, hash: &str, address: IpAddr, mac: Option<&str>, now: Instant) -> Option<IpAddr> {
        let record = ApplicantRecord {
            machine_id: ShortHash::of(hash),
            mac: mac.map(ShortHash::of),
            since: now,
        };
        self.remove_applicant(address);
        if let Some(&first) = self.applicant_ids.get(&record.machine_id) {
            let is_same_host = record.mac.is_some() && self.applicants[&first].mac == record.mac;
            if !is_same_host {
                return Some(first);
            }
            self.remove_applicant(first);
        }
        if self.applicants.len() < MAX_APPLICANTS {
            self.applicant_ids.insert(record.machine_id, address);
            self.applicants.insert(address, record);
        }
        None
    }

    fn remove_applicant(&mut self, address: IpAddr) {
        if let Some(applicant) = self.applicants.remove(&address) {
            self.applicant_ids.remove(&applicant.machine_id);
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

        index.set_enrolled(EnrolledHosts::default(), start + APPLICANT_LIFETIME);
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
        let mut enrolled = EnrolledHosts::default();
        enrolled.add(&serde_json::from_value(record).unwrap());
        index.set_enrolled(enrolled, now);
        assert_eq!(index.find_enrolled("a"), Some(FIRST));
        assert!(index.is_enrolled("web-1", &[SECOND, FIRST]) && !index.is_enrolled("web-2", &[FIRST]));

        index.set_enrolled(EnrolledHosts::default(), now);
        assert_eq!(index.find_enrolled("a"), None);
        assert_eq!(index.add_applicant("a", SECOND, None, now), None);
    }
}
