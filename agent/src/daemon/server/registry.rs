//! Keeps the hosts whose agents have checked in here (sent their ids to this agent), and finds clones among them.
//!
//! Two hosts conflict if they share something that must be unique: a node name, an address, a host name, a machine-id,
//! a MAC address or a product UUID. A host that was only rebooted, reinstalled or renamed must not conflict with its
//! own earlier check-in.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::short_hash::ShortHash;
use crate::peer::identity::PeerIdentity;
use crate::peer::protocol::{BlockedTraffic, HostIdentifiers, IdentityConflict, SharedIdentifier};

/// A host that has not checked in for this long, which is several check-in intervals, counts as gone.
const EXPIRY: Duration = Duration::from_secs(300);
/// The shortest time between two searches for expired hosts.
const EXPIRY_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How many hosts with the same node name are kept.
const MAX_HOSTS_PER_NAME: usize = 4;
/// How many conflicts are reported for one check-in.
const MAX_CONFLICTS: usize = 8;
/// For each of its ids, a check-in is compared with at most this many nodes. There must be a limit, because a whole
/// fleet may come from one template and have the same machine-id.
const MAX_CANDIDATES_PER_ID: usize = 4 * MAX_CONFLICTS;

/// A host's [`HostIdentifiers`], as the registry keeps them. An id that was missing or empty is `None`.
pub struct HashedIds {
    boot_id: ShortHash,
    uptime_ms: u64,
    host_name: ShortHash,
    machine_id: Option<ShortHash>,
    product_uuid: Option<ShortHash>,
    mac: Option<ShortHash>,
}

impl From<HostIdentifiers> for HashedIds {
    fn from(ids: HostIdentifiers) -> Self {
        let hash = |id: Option<String>| id.as_deref().filter(|id| !id.is_empty()).map(ShortHash::ignoring_case);
        Self {
            boot_id: ShortHash::of(ids.boot_id),
            uptime_ms: ids.uptime_ms,
            host_name: ShortHash::ignoring_case(&ids.host_name),
            machine_id: hash(ids.machine_id),
            product_uuid: hash(ids.product_uuid),
            mac: hash(ids.mac),
        }
    }
}

/// A host, as it described itself at its last check-in.
pub struct RegisteredHost {
    /// The node that its certificate names.
    pub identity: PeerIdentity,
    pub host_ids: HashedIds,
    /// The address from which the check-in came.
    pub address: IpAddr,
    /// The traffic that the cluster needs between that host and the local host, and that its firewall blocks.
    pub blocked_traffic: Vec<BlockedTraffic>,
    /// The time of the check-in. It may count from any fixed point, but must never run backwards.
    pub checked_in_at: Duration,
}

/// What the registry found out about a host that checked in.
pub struct RegistrationResult {
    /// The other hosts with which it shares something that must be unique.
    pub conflicts: Vec<IdentityConflict>,
    /// Whether it was reinstalled: before its current boot, its node name checked in with another machine-id.
    pub is_reinstalled: bool,
}

/// The hosts that have checked in recently.
#[derive(Default)]
pub struct PeerRegistry {
    /// The hosts by node name, newest first. A name has several hosts if one bundle was delivered to several hosts.
    hosts_by_name: BTreeMap<Arc<str>, Vec<RegisteredHost>>,
    /// An index of (hash of an id, name of a node that has the id). With this index, a check-in is only compared with
    /// the few hosts that share an id with it, and not with thousands.
    id_index: BTreeSet<(ShortHash, Arc<str>)>,
    next_sweep_at: Duration,
    /// The boot id of each host that was found to be reinstalled, by node name.
    reinstalled_boot_ids: BTreeMap<String, ShortHash>,
}

impl RegisteredHost {
    /// Returns a hash of each value that `supersedes` or `shared_ids` compares.
    fn id_hashes(&self) -> Vec<ShortHash> {
        let ids = &self.host_ids;
        let mut hashes = vec![ShortHash::of(&self.identity.name), ids.boot_id, ids.host_name];
        hashes.extend([ids.machine_id, ids.mac, ids.product_uuid].into_iter().flatten());
        hashes.extend(self.identity.addresses.iter().map(ShortHash::of));
        hashes
    }

    /// Whether `earlier` could be a check-in of the same host as `self`, perhaps before a reboot, a reinstall or a
    /// renaming.
    fn supersedes(&self, earlier: &Self) -> bool {
        let is_same_boot = self.host_ids.boot_id == earlier.host_ids.boot_id;
        let shares_name_or_address = self.identity.name == earlier.identity.name || self.shares_address_with(earlier);
        // If `self` was already up at the time of the earlier check-in, two hosts were running at the same time.
        let uptime = Duration::from_millis(self.host_ids.uptime_ms);
        let ran_at_the_same_time = earlier.checked_in_at + uptime > self.checked_in_at;
        is_same_boot || (shares_name_or_address && !ran_at_the_same_time)
    }

    /// Whether `self` is the host of `earlier`, booted again with another machine-id.
    fn is_reinstall_of(&self, earlier: &Self) -> bool {
        self.supersedes(earlier)
            && earlier.host_ids.boot_id != self.host_ids.boot_id
            && earlier.host_ids.machine_id != self.host_ids.machine_id
    }

    fn shares_address_with(&self, other: &Self) -> bool {
        let addresses = &self.identity.addresses;
        addresses
            .iter()
            .any(|address| other.identity.addresses.contains(address))
    }

    /// Lists what the two hosts share, of the things that must be unique.
    fn shared_ids(&self, other: &Self) -> Vec<SharedIdentifier> {
        let mut shared = Vec::new();
        if self.identity.name == other.identity.name {
            shared.push(SharedIdentifier::Bundle);
        }
        if self.shares_address_with(other) {
            shared.push(SharedIdentifier::Address);
        }
        if self.host_ids.host_name == other.host_ids.host_name {
            shared.push(SharedIdentifier::HostName);
        }
        if is_same_id(self.host_ids.machine_id, other.host_ids.machine_id) {
            shared.push(SharedIdentifier::MachineId);
        }
        if is_same_id(self.host_ids.mac, other.host_ids.mac) {
            shared.push(SharedIdentifier::Mac);
        }
        if is_same_id(self.host_ids.product_uuid, other.host_ids.product_uuid) {
            shared.push(SharedIdentifier::ProductUuid);
        }
        shared
    }
}

/// An id that is missing equals nothing.
fn is_same_id(first: Option<ShortHash>, second: Option<ShortHash>) -> bool {
    first.is_some() && first == second
}

impl PeerRegistry {
    /// Registers a host in place of its earlier check-ins, and compares it with the other hosts.
    pub fn check_in(&mut self, host: RegisteredHost) -> RegistrationResult {
        let is_reinstalled = self.detect_reinstall(&host);
        self.remove_expired(host.checked_in_at);

        let candidate_names = self.names_sharing_an_id(&host);
        for name in &candidate_names {
            if self.hosts_by_name[name].iter().any(|other| host.supersedes(other)) {
                self.update_hosts(name, |hosts| hosts.retain(|other| !host.supersedes(other)));
            }
        }
        let conflicts = self.find_conflicts(&host, &candidate_names);

        let name = Arc::from(host.identity.name.as_str());
        self.update_hosts(&name, |hosts| {
            hosts.insert(0, host);
            hosts.truncate(MAX_HOSTS_PER_NAME);
            hosts.shrink_to_fit();
        });
        RegistrationResult {
            conflicts,
            is_reinstalled,
        }
    }

    /// Removes the hosts for which `keep` returns false.
    pub fn retain(&mut self, keep: impl Fn(&RegisteredHost) -> bool) {
        let affected_names: Vec<_> = self
            .hosts_by_name
            .iter()
            .filter(|(_, hosts)| !hosts.iter().all(&keep))
            .map(|(name, _)| name.clone())
            .collect();
        for name in affected_names {
            self.update_hosts(&name, |hosts| hosts.retain(&keep));
        }
    }

    /// Iterates over all hosts, ordered by node name.
    pub fn hosts(&self) -> impl Iterator<Item = &RegisteredHost> {
        self.hosts_by_name.values().flatten()
    }

    /// Whether a host has recently checked in under this node name.
    pub fn contains(&self, node_name: &str) -> bool {
        self.hosts_by_name.contains_key(node_name)
    }

    /// Returns the hosts that have recently checked in under this node name, the latest first.
    pub fn hosts_named(&self, node_name: &str) -> &[RegisteredHost] {
        self.hosts_by_name.get(node_name).map_or(&[], Vec::as_slice)
    }

    /// Yields a few of the hosts that have this machine-id.
    pub fn hosts_with_machine_id(&self, id: &str) -> impl Iterator<Item = &RegisteredHost> {
        let hash = ShortHash::ignoring_case(id);
        self.hosts_with_hash(hash)
            .filter(move |host| host.host_ids.machine_id == Some(hash))
    }

    /// Yields a few of the hosts whose certificates have this address.
    pub fn hosts_at(&self, address: IpAddr) -> impl Iterator<Item = &RegisteredHost> {
        let hosts = self.hosts_with_hash(ShortHash::of(address));
        hosts.filter(move |host| host.identity.addresses.contains(&address))
    }

    fn hosts_with_hash(&self, hash: ShortHash) -> impl Iterator<Item = &RegisteredHost> {
        self.names_with_hash(hash).flat_map(|name| self.hosts_named(name))
    }

    /// Yields the names of the nodes that have an id with this hash, up to a limit.
    fn names_with_hash(&self, hash: ShortHash) -> impl Iterator<Item = &Arc<str>> {
        // The empty name sorts first, so the range starts at the first pair with this hash.
        let pairs = self.id_index.range((hash, Arc::from(""))..);
        let pairs_with_hash = pairs.take_while(move |(other_hash, _)| *other_hash == hash);
        pairs_with_hash.take(MAX_CANDIDATES_PER_ID).map(|(_, name)| name)
    }

    /// Returns whether the host was reinstalled. That is remembered for as long as its current boot lasts.
    fn detect_reinstall(&mut self, host: &RegisteredHost) -> bool {
        let name = &host.identity.name;
        let boot_id = &host.host_ids.boot_id;
        if self
            .hosts_named(name)
            .iter()
            .any(|earlier| host.is_reinstall_of(earlier))
        {
            self.reinstalled_boot_ids.insert(name.clone(), *boot_id);
        }
        self.reinstalled_boot_ids.get(name) == Some(boot_id)
    }

    fn remove_expired(&mut self, now: Duration) {
        if now >= self.next_sweep_at {
            self.next_sweep_at = now + EXPIRY_SWEEP_INTERVAL;
            self.retain(|host| host.checked_in_at + EXPIRY > now);
        }
    }

    /// Returns the names of the nodes that may share an id with `host`, up to a limit for each id.
    fn names_sharing_an_id(&self, host: &RegisteredHost) -> BTreeSet<Arc<str>> {
        let hashes = host.id_hashes().into_iter();
        hashes.flat_map(|hash| self.names_with_hash(hash)).cloned().collect()
    }

    /// Compares `host` with the hosts that are registered under these names.
    fn find_conflicts(&self, host: &RegisteredHost, candidate_names: &BTreeSet<Arc<str>>) -> Vec<IdentityConflict> {
        let mut conflicts = Vec::new();
        for name in candidate_names {
            for other in self.hosts_named(name) {
                let shared = host.shared_ids(other);
                if !shared.is_empty() {
                    conflicts.push(IdentityConflict {
                        node: other.identity.name.clone(),
                        address: other.address,
                        shared,
                    });
                }
            }
        }

        // Some mainboards all have the same product UUID. Such conflicts go last, so that they cannot hide a clone.
        conflicts.sort_by_key(|conflict| conflict.shared == [SharedIdentifier::ProductUuid]);
        conflicts.truncate(MAX_CONFLICTS);
        conflicts
    }

    /// Changes the list of hosts with one node name, and updates the index to match.
    fn update_hosts(&mut self, name: &Arc<str>, update: impl FnOnce(&mut Vec<RegisteredHost>)) {
        let mut hosts = self.hosts_by_name.remove(name).unwrap_or_default();
        for hash in hosts.iter().flat_map(RegisteredHost::id_hashes) {
            self.id_index.remove(&(hash, name.clone()));
        }

        update(&mut hosts);

        for hash in hosts.iter().flat_map(RegisteredHost::id_hashes) {
            self.id_index.insert((hash, name.clone()));
        }
        if !hosts.is_empty() {
            self.hosts_by_name.insert(name.clone(), hosts);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Builds a check-in of the node `n{number}`. `uptime` is `boot time..check-in time`, in seconds.
    fn host(number: u8, boot_id: &str, machine_id: &str, uptime: Range<u64>) -> RegisteredHost {
        let name = format!("n{number}");
        let address = IpAddr::from([192, 0, 2, number]);
        let host_ids = HostIdentifiers {
            boot_id: boot_id.into(),
            uptime_ms: (uptime.end - uptime.start) * 1000,
            host_name: name.clone(),
            machine_id: Some(machine_id.into()),
            ..HostIdentifiers::default()
        };
        let identity = PeerIdentity {
            name,
            addresses: vec![address],
            roles: [].into_iter().collect(),
            key_fingerprint: String::new(),
            kind: crate::peer::identity::PeerKind::ListedNode,
        };
        RegisteredHost {
            identity,
            host_ids: host_ids.into(),
            address,
            blocked_traffic: Vec::new(),
            checked_in_at: Duration::from_secs(uptime.end),
        }
    }

    /// Checks the host in, and returns what it shares with each host that it conflicts with.
    fn check_in(registry: &mut PeerRegistry, host: RegisteredHost) -> Vec<SharedIdentifier> {
        let conflicts = registry.check_in(host).conflicts;
        conflicts.into_iter().flat_map(|conflict| conflict.shared).collect()
    }

    #[test]
    fn both_clones_get_a_conflict_until_one_is_fixed() {
        let mut registry = PeerRegistry::default();
        assert_eq!(check_in(&mut registry, host(1, "a", "x", 0..10)), []);
        assert_eq!(
            check_in(&mut registry, host(2, "b", "X", 15..20)),
            [SharedIdentifier::MachineId]
        );
        assert_eq!(
            check_in(&mut registry, host(1, "a", "x", 0..30)),
            [SharedIdentifier::MachineId]
        );

        // The second host reboots with a new machine-id.
        assert_eq!(check_in(&mut registry, host(2, "c", "y", 35..40)), []);
        assert_eq!(check_in(&mut registry, host(1, "a", "x", 0..50)), []);
    }

    #[test]
    fn a_host_with_the_same_name_is_a_clone_only_if_both_ran_at_the_same_time() {
        // Returns whether the second host is a clone of the first, and whether it is a reinstall.
        let classify = |second_host| {
            let mut registry = PeerRegistry::default();
            registry.check_in(host(1, "a", "x", 0..10));
            let result = registry.check_in(second_host);
            let is_clone = result
                .conflicts
                .iter()
                .any(|conflict| conflict.shared.contains(&SharedIdentifier::Bundle));
            (is_clone, result.is_reinstalled)
        };
        assert_eq!(classify(host(1, "b", "x", 5..20)), (true, false));
        assert_eq!(classify(host(1, "b", "y", 5..20)), (true, false));
        assert_eq!(classify(host(1, "b", "x", 15..20)), (false, false));
        assert_eq!(classify(host(1, "b", "y", 15..20)), (false, true));
    }

    #[test]
    fn a_renamed_host_and_an_expired_host_cause_no_conflict() {
        let mut registry = PeerRegistry::default();
        registry.check_in(host(1, "a", "x", 0..10));
        assert_eq!(check_in(&mut registry, host(2, "a", "x", 0..20)), []);

        let after_expiry = 20 + EXPIRY.as_secs();
        assert_eq!(check_in(&mut registry, host(3, "b", "x", 0..after_expiry)), []);
        assert!(!registry.contains("n2"));
    }

    #[test]
    fn every_clone_in_a_fleet_gets_conflicts_and_removing_them_empties_the_index() {
        let mut registry = PeerRegistry::default();
        let mut count_conflicts = |number: u8, second: u64| {
            check_in(&mut registry, host(number, &format!("boot {number}"), "x", 0..second)).len()
        };
        for number in 1..=200 {
            let earlier_hosts = usize::from(number) - 1;
            assert_eq!(count_conflicts(number, 10), MAX_CONFLICTS.min(earlier_hosts));
        }
        for number in 1..=200 {
            assert_eq!(count_conflicts(number, 11), MAX_CONFLICTS);
        }

        registry.retain(|_| false);
        assert!(registry.id_index.is_empty() && registry.hosts_by_name.is_empty());
    }

    #[test]
    fn a_product_uuid_that_all_hosts_share_hides_no_clone() {
        let mut registry = PeerRegistry::default();
        let mut last_shared = Vec::new();
        for number in 100..200 {
            // Only the last two hosts have the same machine-id.
            let machine_id = number.min(198).to_string();
            let mut host = host(number, &format!("boot {number}"), &machine_id, 0..10);
            host.host_ids.product_uuid = Some(ShortHash::of("u"));
            last_shared = check_in(&mut registry, host);
        }
        assert!(last_shared.contains(&SharedIdentifier::MachineId), "{last_shared:?}");
    }

    #[test]
    fn macs_and_product_uuids_are_compared() {
        let with_hardware_ids = |mut host: RegisteredHost| {
            host.host_ids.mac = Some(ShortHash::of("02:00:00:00:00:01"));
            host.host_ids.product_uuid = Some(ShortHash::of("u"));
            host
        };
        let mut registry = PeerRegistry::default();
        registry.check_in(with_hardware_ids(host(1, "a", "x", 0..10)));
        assert_eq!(
            check_in(&mut registry, with_hardware_ids(host(2, "b", "y", 0..10))),
            [SharedIdentifier::Mac, SharedIdentifier::ProductUuid]
        );
    }
}
