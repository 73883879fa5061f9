//! The agents that have checked in here, and which of them are clones of each other.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::peer::protocol::{Block, Clash, Machine, Shared};
use crate::peer::tls::Identity;

/// Several check-ins long. After that, a machine counts as gone.
pub const MEMORY: Duration = Duration::from_secs(300);
const MOST_MACHINES_OF_ONE_NAME: usize = 4;
const MOST_CLASHES: usize = 8;
const BETWEEN_SWEEPS: Duration = Duration::from_secs(1);

pub struct Entry {
    pub identity: Identity,
    pub machine: Machine,
    /// Where it called from.
    pub address: IpAddr,
    pub blocks: Vec<Block>,
    /// On the roll's own clock, which only has to run forwards.
    pub seen: Duration,
}

#[derive(Default)]
pub struct PeerRegistry {
    by_name: BTreeMap<Arc<str>, Vec<Entry>>,
    /// So that a check-in is compared with the few that have one of its marks, and not with thousands.
    by_mark: BTreeSet<(u64, Arc<str>)>,
    next_sweep: Duration,
    /// The boots of machines that took a name over from one with another machine-id.
    reinstalled: BTreeMap<String, String>,
}

impl Entry {
    /// Hashes of all that `succeeds` and `shared_with` compare.
    fn marks(&self) -> Vec<u64> {
        let (identity, machine, hasher) = (
            &self.identity,
            &self.machine,
            BuildHasherDefault::<DefaultHasher>::new(),
        );
        let ids = [&machine.machine_id, &machine.mac, &machine.product_uuid]
            .into_iter()
            .flatten();
        let texts = [&identity.name, &machine.boot, &machine.host_name]
            .into_iter()
            .chain(ids.filter(|id| !id.is_empty()));
        let addresses = identity.addresses.iter().map(|address| hasher.hash_one(address));
        texts
            .map(|text| hasher.hash_one(text.to_ascii_lowercase()))
            .chain(addresses)
            .collect()
    }

    /// Whether `earlier` could be this very host, before a reboot, a reinstall or a renaming.
    fn succeeds(&self, earlier: &Self) -> bool {
        let shares_place = self.identity.name == earlier.identity.name || self.shares_address(earlier);
        let ran_together = earlier.seen + Duration::from_millis(self.machine.uptime_ms) > self.seen;
        self.machine.boot == earlier.machine.boot || shares_place && !ran_together
    }

    fn shares_address(&self, other: &Self) -> bool {
        self.identity
            .addresses
            .iter()
            .any(|address| other.identity.addresses.contains(address))
    }

    fn shared_with(&self, other: &Self) -> Vec<Shared> {
        let (ours, theirs) = (&self.machine, &other.machine);
        let same = |ours: &Option<String>, theirs: &Option<String>| {
            ours.as_ref()
                .zip(theirs.as_ref())
                .is_some_and(|(ours, theirs)| !ours.is_empty() && ours.eq_ignore_ascii_case(theirs))
        };
        let all = [
            (Shared::Bundle, self.identity.name == other.identity.name),
            (Shared::Address, self.shares_address(other)),
            (Shared::HostName, ours.host_name.eq_ignore_ascii_case(&theirs.host_name)),
            (Shared::MachineId, same(&ours.machine_id, &theirs.machine_id)),
            (Shared::Mac, same(&ours.mac, &theirs.mac)),
            (Shared::ProductUuid, same(&ours.product_uuid, &theirs.product_uuid)),
        ];
        all.into_iter()
            .filter(|(_, is_shared)| *is_shared)
            .map(|(what, _)| what)
            .collect()
    }
}

impl PeerRegistry {
    /// Returns the machines that it clashes with, and whether it is a reinstalled host.
    pub fn check_in(&mut self, entry: Entry) -> (Vec<Clash>, bool) {
        let name = entry.identity.name.clone();
        let is_replaced = |old: &Entry| {
            entry.succeeds(old)
                && old.machine.boot != entry.machine.boot
                && old.machine.machine_id != entry.machine.machine_id
        };
        if self.by_name.get(name.as_str()).into_iter().flatten().any(is_replaced) {
            self.reinstalled.insert(name.clone(), entry.machine.boot.clone());
        }
        if entry.seen >= self.next_sweep {
            self.next_sweep = entry.seen + BETWEEN_SWEEPS;
            self.retain(|old| old.seen + MEMORY > entry.seen);
        }
        let alike = self.alike(&entry);
        for other in &alike {
            if self.by_name[other].iter().any(|old| entry.succeeds(old)) {
                self.edit(other, |namesakes| namesakes.retain(|old| !entry.succeeds(old)));
            }
        }
        let clash = |other: &Entry| {
            let shared = Some(entry.shared_with(other)).filter(|shared| !shared.is_empty())?;
            Some(Clash {
                node: other.identity.name.clone(),
                address: other.address,
                shared,
            })
        };
        let mut clashes: Vec<_> = alike
            .iter()
            .filter_map(|name| self.by_name.get(name))
            .flatten()
            .filter_map(clash)
            .collect();
        // Some boards all have one product UUID, which must not crowd out a clone.
        clashes.sort_by_key(|clash| clash.shared == [Shared::ProductUuid]);
        clashes.truncate(MOST_CLASHES);
        let is_reinstalled = self.reinstalled.get(&name) == Some(&entry.machine.boot);
        self.edit(&name.into(), |namesakes| {
            namesakes.insert(0, entry);
            namesakes.truncate(MOST_MACHINES_OF_ONE_NAME);
            namesakes.shrink_to_fit();
        });
        (clashes, is_reinstalled)
    }

    /// A few names for each mark. A whole fleet may be of one template, and have the same machine-id.
    fn alike(&self, entry: &Entry) -> BTreeSet<Arc<str>> {
        let having = |mark| {
            self.by_mark
                .range((mark, Arc::from(""))..)
                .take_while(move |(other, _)| *other == mark)
        };
        entry
            .marks()
            .into_iter()
            .flat_map(|mark| having(mark).take(4 * MOST_CLASHES))
            .map(|(_, name)| name.clone())
            .collect()
    }

    fn edit(&mut self, name: &Arc<str>, change: impl FnOnce(&mut Vec<Entry>)) {
        let mut namesakes = self.by_name.remove(name).unwrap_or_default();
        for mark in namesakes.iter().flat_map(Entry::marks) {
            self.by_mark.remove(&(mark, name.clone()));
        }
        change(&mut namesakes);
        self.by_mark
            .extend(namesakes.iter().flat_map(Entry::marks).map(|mark| (mark, name.clone())));
        self.by_name
            .extend((!namesakes.is_empty()).then(|| (name.clone(), namesakes)));
    }

    pub fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        let losing = self
            .by_name
            .iter()
            .filter(|(_, namesakes)| !namesakes.iter().all(&keep));
        for name in losing.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.edit(&name, |namesakes| namesakes.retain(&keep));
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.by_name.values().flatten()
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The node `number`, on the machine `boot` with the machine-id `id`, which booted and calls at these seconds.
    fn entry(number: u8, boot: &str, id: &str, [booted, now]: [u64; 2]) -> Entry {
        let (name, address) = (format!("n{number}"), IpAddr::from([192, 0, 2, number]));
        let machine = Machine {
            boot: boot.into(),
            uptime_ms: (now - booted) * 1000,
            host_name: name.clone(),
            machine_id: Some(id.into()),
            ..Machine::default()
        };
        let identity = Identity {
            name,
            addresses: vec![address],
            roles: [].into_iter().collect(),
            key: String::new(),
            is_operator: false,
        };
        Entry {
            identity,
            machine,
            address,
            blocks: Vec::new(),
            seen: Duration::from_secs(now),
        }
    }

    fn shared(roll: &mut PeerRegistry, entry: Entry) -> Vec<Shared> {
        roll.check_in(entry)
            .0
            .into_iter()
            .flat_map(|clash| clash.shared)
            .collect()
    }

    #[test]
    fn both_clones_are_told_until_one_is_mended() {
        let mut roll = PeerRegistry::default();
        assert_eq!(shared(&mut roll, entry(1, "a", "x", [0, 10])), []);
        assert_eq!(shared(&mut roll, entry(2, "b", "X", [15, 20])), [Shared::MachineId]);
        assert_eq!(shared(&mut roll, entry(1, "a", "x", [0, 30])), [Shared::MachineId]);
        assert_eq!(shared(&mut roll, entry(2, "c", "y", [35, 40])), []);
        assert_eq!(shared(&mut roll, entry(1, "a", "x", [0, 50])), []);
    }

    #[test]
    fn a_namesake_is_a_clone_only_if_both_ran_at_once() {
        let after_the_first = |second| {
            let mut roll = PeerRegistry::default();
            roll.check_in(entry(1, "a", "x", [0, 10]));
            let (clashes, is_reinstalled) = roll.check_in(second);
            (
                clashes.iter().any(|clash| clash.shared.contains(&Shared::Bundle)),
                is_reinstalled,
            )
        };
        assert_eq!(after_the_first(entry(1, "b", "x", [5, 20])), (true, false));
        assert_eq!(after_the_first(entry(1, "b", "y", [5, 20])), (true, false));
        assert_eq!(after_the_first(entry(1, "b", "x", [15, 20])), (false, false));
        assert_eq!(after_the_first(entry(1, "b", "y", [15, 20])), (false, true));
    }

    #[test]
    fn a_renamed_host_and_one_long_gone_clash_with_nobody() {
        let mut roll = PeerRegistry::default();
        roll.check_in(entry(1, "a", "x", [0, 10]));
        assert_eq!(shared(&mut roll, entry(2, "a", "x", [0, 20])), []);
        assert_eq!(shared(&mut roll, entry(3, "b", "x", [0, 20 + MEMORY.as_secs()])), []);
        assert!(!roll.has("n2"));
    }

    #[test]
    fn each_of_a_fleet_of_clones_is_told_and_none_leaves_a_mark() {
        let mut roll = PeerRegistry::default();
        for (round, number) in (0..2).flat_map(|round| (1..=200).map(move |number| (round, number))) {
            let told = shared(
                &mut roll,
                entry(number, &format!("boot {number}"), "x", [0, 10 + round]),
            )
            .len();
            assert_eq!(
                told,
                if round == 0 {
                    MOST_CLASHES.min(usize::from(number) - 1)
                } else {
                    MOST_CLASHES
                }
            );
        }
        roll.retain(|_| false);
        assert!(roll.by_mark.is_empty() && roll.by_name.is_empty());
    }

    #[test]
    fn a_product_uuid_that_all_have_hides_no_clone() {
        let (mut roll, mut told) = (PeerRegistry::default(), Vec::new());
        for number in 100..200 {
            let mut entry = entry(number, &format!("boot {number}"), &number.min(198).to_string(), [0, 10]);
            entry.machine.product_uuid = Some("u".into());
            told = shared(&mut roll, entry);
        }
        assert!(told.contains(&Shared::MachineId), "{told:?}");
    }

    #[test]
    fn macs_and_product_uuids_are_compared() {
        let with_ids = |mut entry: Entry| {
            (entry.machine.mac, entry.machine.product_uuid) = (Some("02:00:00:00:00:01".into()), Some("u".into()));
            entry
        };
        let mut roll = PeerRegistry::default();
        roll.check_in(with_ids(entry(1, "a", "x", [0, 10])));
        assert_eq!(
            shared(&mut roll, with_ids(entry(2, "b", "y", [0, 10]))),
            [Shared::Mac, Shared::ProductUuid]
        );
    }
}
