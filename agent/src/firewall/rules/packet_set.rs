//! Any set of packets, by client, server and port.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::budget::{Budget, TooIntricate};
use super::flow::{PORTS, Region};
use super::ranges::Ranges;

/// Bounds the memory that one operation takes, at about 50 MB.
const MAX_SPANS: usize = 1_000_000;
/// A list of up to this many spans is quicker to work on again than to look up.
const SHORT: usize = 4;

/// A tree: ranges of clients, each with its ranges of servers, each with its ranges of ports. Branches are shared.
#[derive(Debug, Clone, Default)]
pub enum PacketSet {
    #[default]
    Empty,
    /// Every value on this axis and on those below it.
    All,
    /// In order. There is at least one, none is empty, and none overlaps another.
    Spans(Rc<[Span]>),
}

#[derive(Debug, Clone)]
pub struct Span {
    first: u128,
    last: u128,
    below: PacketSet,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    And,
    Or,
    Without,
}

/// One operation on two trees.
struct Merge<'a> {
    operation: Operation,
    budget: &'a Budget,
    spans_made: usize,
    /// Results by the addresses of two branches, so that a shared branch is merged once.
    known: HashMap<(*const Span, *const Span), PacketSet>,
}

/// What lies below `value`, and the last value that has the same below it. Drops the spans before `value`.
fn seek<'a>(spans: &mut &'a [Span], value: u128) -> (Option<&'a PacketSet>, u128) {
    if spans.first().is_some_and(|span| span.last < value) {
        *spans = &spans[1..];
    }
    if spans.first().is_some_and(|span| span.last < value) {
        *spans = &spans[spans.partition_point(|span| span.last < value)..];
    }
    match spans.first() {
        None => (None, u128::MAX),
        Some(span) if span.first > value => (None, span.first - 1),
        Some(span) => (Some(&span.below), span.last),
    }
}

impl Merge<'_> {
    fn sets(&mut self, left: &PacketSet, right: &PacketSet) -> Result<PacketSet, TooIntricate> {
        use Operation::{And, Or, Without};
        use PacketSet::{All, Empty, Spans};
        match (self.operation, left, right) {
            (And, Empty, _) | (And, _, Empty) | (Without, Empty, _) | (Without, _, All) => Ok(Empty),
            (Or, All, _) | (Or, _, All) => Ok(All),
            (And, All, set) | (And, set, All) | (Or, Empty, set) | (Or | Without, set, Empty) => Ok(set.clone()),
            (Without, All, Spans(right)) => self.spans(
                &[Span {
                    first: 0,
                    last: u128::MAX,
                    below: All,
                }],
                right,
            ),
            (_, Spans(left), Spans(right)) if left.len().max(right.len()) <= SHORT => self.spans(left, right),
            (_, Spans(left), Spans(right)) => {
                let key = (left.as_ptr(), right.as_ptr());
                if let Some(known) = self.known.get(&key) {
                    return Ok(known.clone());
                }
                let merged = self.spans(left, right)?;
                self.known.insert(key, merged.clone());
                Ok(merged)
            }
        }
    }

    fn spans(&mut self, mut left: &[Span], mut right: &[Span]) -> Result<PacketSet, TooIntricate> {
        let mut merged = Vec::<Span>::new();
        let mut next = Some(0);
        while let Some(first) = next {
            let (in_left, left_end) = seek(&mut left, first);
            let (in_right, right_end) = seek(&mut right, first);
            let (below, last) = match (in_left, in_right) {
                (None, _) if self.operation != Operation::Or => (PacketSet::Empty, left_end),
                (_, None) if self.operation == Operation::And => (PacketSet::Empty, right_end),
                (None, None) => (PacketSet::Empty, left_end.min(right_end)),
                (Some(only), None) | (None, Some(only)) => (only.clone(), left_end.min(right_end)),
                (Some(in_left), Some(in_right)) => (self.sets(in_left, in_right)?, left_end.min(right_end)),
            };
            if in_left.is_some() || in_right.is_some() {
                self.budget.spend(1)?;
            }
            match merged.last_mut() {
                _ if below.is_empty() => {}
                Some(before) if before.last + 1 == first && before.below.is_plainly(&below) => before.last = last,
                _ => merged.push(Span { first, last, below }),
            }
            next = last.checked_add(1);
        }
        self.spans_made += merged.len();
        if self.spans_made > MAX_SPANS {
            Err(TooIntricate)
        } else {
            Ok(PacketSet::of_spans(merged))
        }
    }
}

impl PacketSet {
    fn of_spans(spans: Vec<Span>) -> Self {
        if spans.is_empty() {
            Self::Empty
        } else {
            Self::Spans(spans.into())
        }
    }

    fn above(self, values: &[(u128, u128)]) -> Self {
        if self.is_empty() || values.is_empty() {
            return Self::Empty;
        }
        Self::Spans(
            values
                .iter()
                .map(|&(first, last)| Span {
                    first,
                    last,
                    below: self.clone(),
                })
                .collect(),
        )
    }

    pub fn of(region: &Region) -> Self {
        region
            .0
            .iter()
            .rfold(Self::All, |below, values| below.above(values.spans()))
    }

    /// Every packet that has one of `values` on this axis.
    pub fn along(axis: usize, values: &Ranges) -> Self {
        (0..axis).fold(Self::All.above(values.spans()), |below, _| {
            below.above(&[(0, u128::MAX)])
        })
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    /// Whether the two are equal, as far as a quick look shows.
    fn is_plainly(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Span, &Span)| a.first == b.first && a.last == b.last && a.below.is_plainly(&b.below);
        match (self, other) {
            (Self::Spans(a), Self::Spans(b)) => {
                Rc::ptr_eq(a, b) || a.len() == b.len() && a.len() <= SHORT && a.iter().zip(b.iter()).all(is_same)
            }
            (Self::All, Self::All) | (Self::Empty, Self::Empty) => true,
            _ => false,
        }
    }

    fn merge(&self, operation: Operation, other: &Self, budget: &Budget) -> Result<Self, TooIntricate> {
        Merge {
            operation,
            budget,
            spans_made: 0,
            known: HashMap::new(),
        }
        .sets(self, other)
    }

    pub fn and(&self, other: &Self, budget: &Budget) -> Result<Self, TooIntricate> {
        self.merge(Operation::And, other, budget)
    }

    pub fn or(&self, other: &Self, budget: &Budget) -> Result<Self, TooIntricate> {
        self.merge(Operation::Or, other, budget)
    }

    pub fn without(&self, other: &Self, budget: &Budget) -> Result<Self, TooIntricate> {
        self.merge(Operation::Without, other, budget)
    }

    pub fn overlaps(&self, other: &Self, budget: &Budget) -> Result<bool, TooIntricate> {
        Ok(!self.and(other, budget)?.is_empty())
    }

    /// Joins the sets by halves: one by one would take quadratic time.
    pub fn union(sets: &[Self], budget: &Budget) -> Result<Self, TooIntricate> {
        match sets {
            [] => Ok(Self::Empty),
            [only] => Ok(only.clone()),
            _ => {
                let (left, right) = sets.split_at(sets.len() / 2);
                Self::union(left, budget)?.or(&Self::union(right, budget)?, budget)
            }
        }
    }

    /// The values that its packets have on one axis.
    pub fn values(&self, axis: usize) -> Ranges {
        let mut found = Vec::new();
        self.collect_values(axis, &mut HashSet::new(), &mut found);
        found.into_iter().collect()
    }

    fn collect_values(&self, axis: usize, seen: &mut HashSet<*const Span>, found: &mut Vec<(u128, u128)>) {
        match self {
            Self::Empty => {}
            Self::All => found.push((0, u128::MAX)),
            Self::Spans(spans) if spans.len() > SHORT && !seen.insert(spans.as_ptr()) => {}
            Self::Spans(spans) if axis == 0 => found.extend(spans.iter().map(|span| (span.first, span.last))),
            Self::Spans(spans) => spans
                .iter()
                .for_each(|span| span.below.collect_values(axis - 1, seen, found)),
        }
    }

    /// The smallest region that holds it.
    pub fn bounds(&self) -> Region {
        Region(std::array::from_fn(|axis| self.values(axis)))
    }

    /// Keeps the clients whose servers pass the test.
    pub fn filter_clients(&self, test: impl Fn(&Ranges) -> bool) -> Self {
        let Self::Spans(clients) = self else {
            return self.clone();
        };
        let mut known = HashMap::new();
        let passes = |span: &&Span| match &span.below {
            Self::Spans(servers) if servers.len() > SHORT => *known
                .entry(servers.as_ptr())
                .or_insert_with(|| test(&span.below.values(0))),
            servers => test(&servers.values(0)),
        };
        Self::of_spans(clients.iter().filter(passes).cloned().collect())
    }

    /// Each range of clients with each of its ranges of servers, whatever the port.
    pub fn address_pairs(&self) -> impl Iterator<Item = Region> {
        self.top_spans().into_iter().flat_map(|client| {
            client.below.top_spans().into_iter().map(move |server| {
                let mut region = Region([&client, &server, &server].map(|it| Ranges::between(it.first, it.last)));
                region.0[PORTS] = Ranges::between(0, u128::MAX);
                region
            })
        })
    }

    fn top_spans(&self) -> Vec<Span> {
        match self {
            Self::Empty => Vec::new(),
            Self::All => vec![Span {
                first: 0,
                last: u128::MAX,
                below: Self::All,
            }],
            Self::Spans(spans) => spans.to_vec(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SIDE: u128 = 12;

    fn points(base: u128) -> impl Iterator<Item = [u128; 3]> {
        (0..SIDE.pow(3)).map(move |n| [n % SIDE, n / SIDE % SIDE, n / SIDE / SIDE].map(|value| base + value))
    }

    fn holds(set: &PacketSet, point: &[u128]) -> bool {
        match set {
            PacketSet::Spans(spans) => spans
                .iter()
                .any(|span| (span.first..=span.last).contains(&point[0]) && holds(&span.below, &point[1..])),
            other => !other.is_empty(),
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

        #[test]
        fn they_behave_as_sets_at_both_ends_of_the_numbers(
            boxes in prop::array::uniform2(prop::collection::vec(prop::array::uniform3((0..SIDE, 0..5_u128)), 0..12)),
            base in prop::sample::select(vec![0, u128::MAX - (SIDE - 1)]),
        ) {
            let budget = &Budget::default();
            let side = |(first, length): (u128, u128)| Ranges::between(base + first, base + (first + length).min(SIDE - 1));
            let regions = boxes.map(|boxes| boxes.into_iter().map(|sides| Region(sides.map(side))).collect::<Vec<_>>());
            let [a, b] = regions.each_ref().map(|all| PacketSet::union(&all.iter().map(PacketSet::of).collect::<Vec<_>>(), budget).unwrap());
            let is_in = |region: &Region, point: &[u128; 3]| (0..3).all(|axis| region.0[axis].contains(point[axis]));
            let [x, y] = regions.map(|all| points(base).filter(|point| all.iter().any(|it| is_in(it, point))).collect::<BTreeSet<_>>());
            let listed = |set: Result<PacketSet, _>| {
                let set = set.unwrap();
                points(base).filter(|point| holds(&set, point)).collect::<BTreeSet<_>>()
            };
            prop_assert_eq!([a.and(&b, budget), a.or(&b, budget), a.without(&b, budget)].map(listed), [&x & &y, &x | &y, &x - &y]);
            prop_assert_eq!(listed(PacketSet::All.without(&a, budget)), &points(base).collect() - &x);
            for axis in 0..3 {
                prop_assert_eq!(a.values(axis), x.iter().map(|point| (point[axis], point[axis])).collect::<Ranges>());
            }
        }
    }
}
