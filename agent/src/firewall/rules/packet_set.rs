//! Sets of packets, by client address, server address and server port.
//!
//! A set is a tree with one level for each of these three fields: ranges of clients, each with its ranges of servers,
//! each with its ranges of ports. Subtrees are shared, so that a set stays small when many clients have the same
//! servers.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::budget::{RulesetTooComplex, StepBudget};
use super::flow::PacketRanges;
use super::ranges::{Ranges, Span};

/// How many branches one operation may create. This bounds its memory at about 50 MB.
const MAX_BRANCHES: usize = 1_000_000;
/// A list of up to this many branches is quicker to process again than to look up in a cache.
const MAX_UNCACHED_BRANCHES: usize = 4;
/// The first field of a tree or a subtree.
const TOP_LEVEL: usize = 0;

/// A set of packets, or a subtree of one.
#[derive(Debug, Clone, Default)]
pub enum PacketSet {
    #[default]
    Empty,
    /// Every value of this field and of the fields below it.
    All,
    /// The branches are sorted. There is at least one, none is empty, and none overlaps another.
    Branches(Rc<[Branch]>),
}

/// A range of values of one field, with the subtree that all of them have for the fields below.
#[derive(Debug, Clone)]
pub struct Branch {
    first: u128,
    last: u128,
    below: PacketSet,
}

impl Branch {
    /// The one branch that is equivalent to `PacketSet::All`.
    const ALL: Self = Self {
        first: 0,
        last: u128::MAX,
        below: PacketSet::All,
    };
}

impl PacketSet {
    /// Every combination of the clients, servers and ports in `ranges`.
    pub fn from_ranges(ranges: &PacketRanges) -> Self {
        let mut set = Self::All;
        for values in ranges.0.iter().rev() {
            set = set.nest_under(values.spans());
        }
        set
    }

    /// Every packet whose `field`, such as `CLIENT_ADDRESS_FIELD`, has one of `values`.
    pub fn with_field_values(field: usize, values: &Ranges) -> Self {
        let mut set = Self::All.nest_under(values.spans());
        for _ in 0..field {
            set = set.nest_under(&[(0, u128::MAX)]);
        }
        set
    }

    fn from_branches(branches: Vec<Branch>) -> Self {
        if branches.is_empty() {
            Self::Empty
        } else {
            Self::Branches(branches.into())
        }
    }

    /// Adds a level at the top of the tree, in which each of `spans` has `self` below it.
    fn nest_under(self, spans: &[Span]) -> Self {
        if self.is_empty() || spans.is_empty() {
            return Self::Empty;
        }
        let branches = spans.iter().map(|&(first, last)| Branch {
            first,
            last,
            below: self.clone(),
        });
        Self::Branches(branches.collect())
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    /// The packets that are in both sets.
    pub fn intersection(&self, other: &Self, budget: &StepBudget) -> Result<Self, RulesetTooComplex> {
        Merger::new(SetOperation::Intersection, budget).merge(self, other)
    }

    /// The packets that are in either set.
    pub fn union(&self, other: &Self, budget: &StepBudget) -> Result<Self, RulesetTooComplex> {
        Merger::new(SetOperation::Union, budget).merge(self, other)
    }

    /// The packets that are in this set and not in `other`.
    pub fn difference(&self, other: &Self, budget: &StepBudget) -> Result<Self, RulesetTooComplex> {
        Merger::new(SetOperation::Difference, budget).merge(self, other)
    }

    /// Whether the two sets share a packet.
    pub fn overlaps(&self, other: &Self, budget: &StepBudget) -> Result<bool, RulesetTooComplex> {
        Ok(!self.intersection(other, budget)?.is_empty())
    }

    /// The packets that are in any of `sets`. It joins them by halves, because one by one would take quadratic time.
    pub fn union_all(sets: &[Self], budget: &StepBudget) -> Result<Self, RulesetTooComplex> {
        match sets {
            [] => Ok(Self::Empty),
            [only] => Ok(only.clone()),
            _ => {
                let (left, right) = sets.split_at(sets.len() / 2);
                Self::union_all(left, budget)?.union(&Self::union_all(right, budget)?, budget)
            }
        }
    }

    /// The values that the set's packets have in `field`, such as `CLIENT_ADDRESS_FIELD`.
    pub fn field_values(&self, field: usize) -> Ranges {
        let mut spans = Vec::new();
        self.collect_spans(field, &mut HashSet::new(), &mut spans);
        spans.into_iter().collect()
    }

    /// Splits the set's values in `field` into runs, within each of which every value goes with the same other fields.
    pub fn uniform_runs(&self, field: usize) -> Vec<Span> {
        let mut spans = Vec::new();
        self.collect_spans(field, &mut HashSet::new(), &mut spans);
        let starts: BTreeSet<_> = spans
            .iter()
            .flat_map(|&(first, last)| [first, last.saturating_add(1)])
            .collect();
        let runs = starts.iter().zip(starts.iter().skip(1));
        runs.map(|(&first, &next)| (first, next - 1)).collect()
    }

    /// Adds the spans that lie `depth` levels down to `spans`. `visited` keeps a shared subtree from being read twice.
    fn collect_spans(&self, depth: usize, visited: &mut HashSet<*const Branch>, spans: &mut Vec<Span>) {
        match self {
            Self::Empty => {}
            Self::All => spans.push((0, u128::MAX)),
            Self::Branches(branches) => {
                if branches.len() > MAX_UNCACHED_BRANCHES && !visited.insert(branches.as_ptr()) {
                    return;
                }
                for branch in branches.iter() {
                    if depth == 0 {
                        spans.push((branch.first, branch.last));
                    } else {
                        branch.below.collect_spans(depth - 1, visited, spans);
                    }
                }
            }
        }
    }

    /// The smallest ranges of clients, servers and ports that hold the whole set.
    pub fn bounds(&self) -> PacketRanges {
        PacketRanges(std::array::from_fn(|field| self.field_values(field)))
    }

    /// Keeps only the clients that pass `keep`, which is given the addresses of a client's servers.
    pub fn filter_clients(&self, keep: impl Fn(&Ranges) -> bool) -> Self {
        let Self::Branches(clients) = self else {
            return self.clone();
        };
        let mut cache = HashMap::new();
        let mut kept = Vec::new();
        for client in clients.iter() {
            // In a client's subtree, the servers are the top level.
            let decide = || keep(&client.below.field_values(TOP_LEVEL));
            let is_kept = match &client.below {
                Self::Branches(servers) if servers.len() > MAX_UNCACHED_BRANCHES => {
                    *cache.entry(servers.as_ptr()).or_insert_with(decide)
                }
                _ => decide(),
            };
            if is_kept {
                kept.push(client.clone());
            }
        }
        Self::from_branches(kept)
    }

    /// Each range of clients paired with each of its ranges of servers, on every port.
    pub fn address_pairs(&self) -> impl Iterator<Item = PacketRanges> {
        self.top_branches().into_iter().flat_map(|client| {
            client.below.top_branches().into_iter().map(move |server| {
                PacketRanges([
                    Ranges::between(client.first, client.last),
                    Ranges::between(server.first, server.last),
                    Ranges::between(0, u128::MAX),
                ])
            })
        })
    }

    fn top_branches(&self) -> Vec<Branch> {
        match self {
            Self::Empty => Vec::new(),
            Self::All => vec![Branch::ALL],
            Self::Branches(branches) => branches.to_vec(),
        }
    }

    /// A cheap test for equality. It misses long lists that are equal without being shared.
    fn is_obviously_equal(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Branches(left), Self::Branches(right)) => {
                if Rc::ptr_eq(left, right) {
                    return true;
                }
                if left.len() != right.len() || left.len() > MAX_UNCACHED_BRANCHES {
                    return false;
                }
                left.iter().zip(right.iter()).all(|(left, right)| {
                    left.first == right.first && left.last == right.last && left.below.is_obviously_equal(&right.below)
                })
            }
            (Self::All, Self::All) | (Self::Empty, Self::Empty) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum SetOperation {
    Intersection,
    Union,
    Difference,
}

/// Carries out one set operation on two trees.
struct Merger<'a> {
    operation: SetOperation,
    budget: &'a StepBudget,
    branches_created: usize,
    /// Results by the memory addresses of their two inputs, so that shared subtrees are merged once.
    cache: HashMap<(*const Branch, *const Branch), PacketSet>,
}

impl<'a> Merger<'a> {
    fn new(operation: SetOperation, budget: &'a StepBudget) -> Self {
        Self {
            operation,
            budget,
            branches_created: 0,
            cache: HashMap::new(),
        }
    }

    fn merge(&mut self, left: &PacketSet, right: &PacketSet) -> Result<PacketSet, RulesetTooComplex> {
        use PacketSet::{All, Branches, Empty};

        if let (Branches(left), Branches(right)) = (left, right) {
            return self.merge_with_cache(left, right);
        }
        // At least one side is `All` or `Empty`.
        Ok(match self.operation {
            SetOperation::Intersection => match (left, right) {
                (All, set) | (set, All) => set.clone(),
                _ => Empty,
            },
            SetOperation::Union => match (left, right) {
                (Empty, set) | (set, Empty) => set.clone(),
                _ => All,
            },
            SetOperation::Difference => match (left, right) {
                (set, Empty) => set.clone(),
                (All, Branches(right)) => self.merge_branches(&[Branch::ALL], right)?,
                _ => Empty,
            },
        })
    }

    fn merge_with_cache(&mut self, left: &[Branch], right: &[Branch]) -> Result<PacketSet, RulesetTooComplex> {
        if left.len().max(right.len()) <= MAX_UNCACHED_BRANCHES {
            return self.merge_branches(left, right);
        }
        let key = (left.as_ptr(), right.as_ptr());
        if let Some(cached) = self.cache.get(&key) {
            return Ok(cached.clone());
        }
        let merged = self.merge_branches(left, right)?;
        self.cache.insert(key, merged.clone());
        Ok(merged)
    }

    /// Sweeps over one field from its lowest value to its highest, in stretches within which neither side changes.
    fn merge_branches(&mut self, mut left: &[Branch], mut right: &[Branch]) -> Result<PacketSet, RulesetTooComplex> {
        let mut merged = Vec::new();
        let mut next_value = Some(0);
        while let Some(first) = next_value {
            let (below_left, left_last) = advance_to(&mut left, first);
            let (below_right, right_last) = advance_to(&mut right, first);
            let shared_last = left_last.min(right_last);
            let (below, last) = match (below_left, below_right) {
                // In the first two cases, the result is empty whatever the other side has, so the whole gap is skipped.
                (None, _) if self.operation != SetOperation::Union => (PacketSet::Empty, left_last),
                (_, None) if self.operation == SetOperation::Intersection => (PacketSet::Empty, right_last),
                (None, None) => (PacketSet::Empty, shared_last),
                (Some(only), None) | (None, Some(only)) => (only.clone(), shared_last),
                (Some(below_left), Some(below_right)) => (self.merge(below_left, below_right)?, shared_last),
            };
            if below_left.is_some() || below_right.is_some() {
                self.budget.spend(1)?;
            }
            if !below.is_empty() {
                push_or_extend(&mut merged, Branch { first, last, below });
            }
            next_value = last.checked_add(1);
        }

        self.branches_created += merged.len();
        if self.branches_created > MAX_BRANCHES {
            return Err(RulesetTooComplex);
        }
        Ok(PacketSet::from_branches(merged))
    }
}

/// Drops the branches that end before `value`. Returns the subtree for `value`, or `None` if it is in a gap between
/// branches. Also returns the last value of that branch or gap.
fn advance_to<'a>(branches: &mut &'a [Branch], value: u128) -> (Option<&'a PacketSet>, u128) {
    let ends_before_value = |branch: &Branch| branch.last < value;
    // One step is usually enough, and is quicker than a binary search.
    if branches.first().is_some_and(ends_before_value) {
        *branches = &branches[1..];
    }
    if branches.first().is_some_and(ends_before_value) {
        *branches = &branches[branches.partition_point(ends_before_value)..];
    }
    match branches.first() {
        None => (None, u128::MAX),
        Some(branch) if branch.first > value => (None, branch.first - 1),
        Some(branch) => (Some(&branch.below), branch.last),
    }
}

/// Appends `branch`, or extends the last of `branches` if the two touch and have the same subtree.
fn push_or_extend(branches: &mut Vec<Branch>, branch: Branch) {
    if let Some(previous) = branches.last_mut()
        && previous.last + 1 == branch.first
        && previous.below.is_obviously_equal(&branch.below)
    {
        previous.last = branch.last;
    } else {
        branches.push(branch);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// The test uses this many consecutive values for each field, so that it can list every packet.
    const WIDTH: u128 = 12;

    /// A client, a server and a port.
    type Packet = [u128; 3];
    /// For each field, the offset of the first value and how many more follow it.
    type Cuboid = [(u128, u128); 3];

    fn any_cuboids() -> impl Strategy<Value = Vec<Cuboid>> {
        prop::collection::vec(prop::array::uniform3((0..WIDTH, 0..5_u128)), 0..12)
    }

    fn cuboids_to_ranges(cuboids: &[Cuboid], base: u128) -> Vec<PacketRanges> {
        let values = |(first, more): (u128, u128)| Ranges::between(base + first, base + (first + more).min(WIDTH - 1));
        cuboids.iter().map(|cuboid| PacketRanges(cuboid.map(values))).collect()
    }

    fn build_set(all_ranges: &[PacketRanges], budget: &StepBudget) -> PacketSet {
        let sets: Vec<_> = all_ranges.iter().map(PacketSet::from_ranges).collect();
        PacketSet::union_all(&sets, budget).unwrap()
    }

    fn all_packets(base: u128) -> impl Iterator<Item = Packet> {
        let offsets = (0..WIDTH.pow(3)).map(|number| [number % WIDTH, number / WIDTH % WIDTH, number / WIDTH / WIDTH]);
        offsets.map(move |offsets| offsets.map(|offset| base + offset))
    }

    fn packets_in_ranges(all_ranges: &[PacketRanges], base: u128) -> BTreeSet<Packet> {
        let is_within =
            |ranges: &PacketRanges, packet: &Packet| (0..3).all(|field| ranges.0[field].contains(packet[field]));
        all_packets(base)
            .filter(|packet| all_ranges.iter().any(|ranges| is_within(ranges, packet)))
            .collect()
    }

    fn contains(set: &PacketSet, packet: &[u128]) -> bool {
        match set {
            PacketSet::Empty => false,
            PacketSet::All => true,
            PacketSet::Branches(branches) => branches.iter().any(|branch| {
                (branch.first..=branch.last).contains(&packet[0]) && contains(&branch.below, &packet[1..])
            }),
        }
    }

    fn packets_in_set(set: Result<PacketSet, RulesetTooComplex>, base: u128) -> BTreeSet<Packet> {
        let set = set.unwrap();
        all_packets(base).filter(|packet| contains(&set, packet)).collect()
    }

    proptest! {
        #![proptest_config(Config {
            cases: 64,
            rng_seed: RngSeed::Fixed(4),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn operations_agree_with_a_list_of_packets_at_the_lowest_and_the_highest_numbers(
            left in any_cuboids(),
            right in any_cuboids(),
            base in prop::sample::select(vec![0, u128::MAX - (WIDTH - 1)]),
        ) {
            assert_operations_agree(&cuboids_to_ranges(&left, base), &cuboids_to_ranges(&right, base), base);
        }
    }

    fn assert_operations_agree(left_ranges: &[PacketRanges], right_ranges: &[PacketRanges], base: u128) {
        let budget = &StepBudget::default();
        let left = build_set(left_ranges, budget);
        let right = build_set(right_ranges, budget);
        let left_packets = packets_in_ranges(left_ranges, base);
        let right_packets = packets_in_ranges(right_ranges, base);

        assert_eq!(
            packets_in_set(left.intersection(&right, budget), base),
            &left_packets & &right_packets
        );
        assert_eq!(
            packets_in_set(left.union(&right, budget), base),
            &left_packets | &right_packets
        );
        assert_eq!(
            packets_in_set(left.difference(&right, budget), base),
            &left_packets - &right_packets
        );

        let complement = PacketSet::All.difference(&left, budget);
        assert_eq!(
            packets_in_set(complement, base),
            &all_packets(base).collect() - &left_packets
        );

        for field in 0..3 {
            let expected: Ranges = left_packets
                .iter()
                .map(|packet| (packet[field], packet[field]))
                .collect();
            assert_eq!(left.field_values(field), expected);
        }
    }
}
