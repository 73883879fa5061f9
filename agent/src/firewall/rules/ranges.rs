//! Sets of numbers, such as addresses or ports, stored as ranges. With them, one pass over the rules evaluates a whole
//! subnet or port range.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use joinwright_model::net::Family;

/// The first and the last number of a range, both included.
pub type Span = (u128, u128);

/// A set of numbers. Its spans are sorted, and neither overlap nor touch.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Ranges(Vec<Span>);

/// The number that stands for `address` in a `Ranges`.
pub fn address_to_number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// The address of `family` that `number` stands for.
pub fn number_to_address(number: u128, family: Family) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::from_bits(number as u32).into(),
        Family::V6 => Ipv6Addr::from_bits(number).into(),
    }
}

/// The number of the highest address of `family`.
pub fn last_address(family: Family) -> u128 {
    match family {
        Family::V4 => u32::MAX.into(),
        Family::V6 => u128::MAX,
    }
}

/// The first and the last address of `subnet`.
pub fn subnet_span(subnet: IpNet) -> Span {
    (
        address_to_number(subnet.network()),
        address_to_number(subnet.broadcast()),
    )
}

/// A number whose lowest `host_bits` bits are set.
fn host_mask(host_bits: u32) -> u128 {
    u128::MAX.checked_shr(128 - host_bits).unwrap_or(0)
}

/// The fewest subnets that hold exactly the addresses of a span.
fn split_into_subnets((first, last): Span, family: Family) -> impl Iterator<Item = IpNet> {
    let address_bits = if family == Family::V4 { 32 } else { 128 };
    let mut next_start = Some(first);

    std::iter::from_fn(move || {
        let start = next_start.filter(|start| *start <= last)?;
        // Take the largest subnet that begins at `start` and ends within the span.
        let max_host_bits = start.trailing_zeros().min(address_bits);
        let host_bits = (0..=max_host_bits).rfind(|bits| start | host_mask(*bits) <= last)?;
        next_start = (start | host_mask(host_bits)).checked_add(1);
        IpNet::new(number_to_address(start, family), (address_bits - host_bits) as u8).ok()
    })
}

impl FromIterator<Span> for Ranges {
    /// Sorts the spans, and joins those that overlap or touch. A span that ends before it starts is empty.
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().filter(|(first, last)| first <= last).collect();
        spans.sort_unstable();
        spans.dedup_by(|(next_first, next_last), (_, kept_last)| {
            let touches = *next_first <= kept_last.saturating_add(1);
            if touches {
                *kept_last = (*kept_last).max(*next_last);
            }
            touches
        });
        Self(spans)
    }
}

impl Ranges {
    /// The set that holds only `value`.
    pub fn single(value: u128) -> Self {
        Self::between(value, value)
    }

    /// The numbers from `first` to `last`, both included.
    pub fn between(first: u128, last: u128) -> Self {
        Self::from_iter([(first, last)])
    }

    /// The addresses of these subnets. A single address counts as a subnet.
    pub fn from_subnets(subnets: impl IntoIterator<Item = impl Into<IpNet>>) -> Self {
        subnets.into_iter().map(|subnet| subnet_span(subnet.into())).collect()
    }

    /// Every address of `family`.
    pub fn all_addresses(family: Family) -> Self {
        Self::between(0, last_address(family))
    }

    /// The fewest subnets that hold exactly these addresses.
    pub fn subnets(&self, family: Family) -> impl Iterator<Item = IpNet> {
        self.0.iter().flat_map(move |span| split_into_subnets(*span, family))
    }

    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The set's number, if it has exactly one.
    pub fn single_value(&self) -> Option<u128> {
        match self.0[..] {
            [(first, last)] if first == last => Some(first),
            _ => None,
        }
    }

    /// How many numbers the set has. For the whole of IPv6, the count saturates.
    pub fn size(&self) -> u128 {
        let mut size: u128 = 0;
        for (first, last) in &self.0 {
            size = size.saturating_add(last - first).saturating_add(1);
        }
        size
    }

    /// The set's spans that share a number with the given span, found by binary search.
    fn spans_overlapping(&self, (first, last): Span) -> &[Span] {
        let start = self.0.partition_point(|(_, span_last)| *span_last < first);
        let end = self.0.partition_point(|(span_first, _)| *span_first <= last);
        &self.0[start..end]
    }

    pub fn contains(&self, value: u128) -> bool {
        !self.spans_overlapping((value, value)).is_empty()
    }

    /// Whether the two sets share a number.
    pub fn overlaps(&self, other: &Self) -> bool {
        // It is quicker to search the longer list for the spans of the shorter one.
        if self.0.len() < other.0.len() {
            other.overlaps_any(&self.0)
        } else {
            self.overlaps_any(&other.0)
        }
    }

    fn overlaps_any(&self, spans: &[Span]) -> bool {
        spans.iter().any(|span| !self.spans_overlapping(*span).is_empty())
    }

    /// Whether the set has every number of `other`.
    pub fn is_superset(&self, other: &Self) -> bool {
        other.0.iter().all(|span| self.contains_span(*span))
    }

    fn contains_span(&self, (first, last): Span) -> bool {
        match self.spans_overlapping((first, last)) {
            [(outer_first, outer_last)] => *outer_first <= first && last <= *outer_last,
            _ => false,
        }
    }

    /// The numbers that are in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        let mut shared = Vec::new();
        for &(first, last) in &self.0 {
            for &(other_first, other_last) in other.spans_overlapping((first, last)) {
                shared.push((first.max(other_first), last.min(other_last)));
            }
        }
        Self(shared)
    }

    /// The numbers that are in either set.
    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).copied().collect()
    }

    /// The numbers that are in this set and not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        let mut remaining = Vec::new();
        for &(first, last) in &self.0 {
            // A hole is a span of `other`. `next_start` becomes `None` after a hole that ends at `u128::MAX`.
            let mut next_start = Some(first);
            for &(hole_first, hole_last) in other.spans_overlapping((first, last)) {
                if let Some(start) = next_start
                    && start < hole_first
                {
                    remaining.push((start, hole_first - 1));
                }
                next_start = hole_last.checked_add(1);
            }
            if let Some(start) = next_start
                && start <= last
            {
                remaining.push((start, last));
            }
        }
        Self(remaining)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// The test uses this many consecutive numbers, so that a set of them also fits the bits of a `u32`.
    const WIDTH: u128 = 24;

    fn any_spans() -> impl Strategy<Value = Vec<Span>> {
        prop::collection::vec((0..WIDTH, 0..WIDTH), 0..5)
    }

    fn spans_to_ranges(spans: &[Span], base: u128) -> Ranges {
        spans.iter().map(|(first, last)| (base + first, base + last)).collect()
    }

    fn spans_to_bits(spans: &[Span]) -> u32 {
        let offsets = spans.iter().flat_map(|&(first, last)| first..=last);
        offsets.fold(0, |bits, offset| bits | 1 << offset)
    }

    fn bits_to_ranges(bits: u32, base: u128) -> Ranges {
        let offsets = (0..WIDTH).filter(|offset| bits >> offset & 1 == 1);
        offsets.map(|offset| (base + offset, base + offset)).collect()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

        #[test]
        fn operations_agree_with_a_bit_set_at_the_lowest_and_the_highest_numbers(
            left_spans in any_spans(),
            right_spans in any_spans(),
            base in prop::sample::select(vec![0, u128::MAX - (WIDTH - 1)]),
        ) {
            assert_operations_agree(&left_spans, &right_spans, base);
        }
    }

    fn assert_operations_agree(left_spans: &[Span], right_spans: &[Span], base: u128) {
        let left = spans_to_ranges(left_spans, base);
        let right = spans_to_ranges(right_spans, base);
        let left_bits = spans_to_bits(left_spans);
        let right_bits = spans_to_bits(right_spans);

        assert_eq!(left.intersection(&right), bits_to_ranges(left_bits & right_bits, base));
        assert_eq!(left.union(&right), bits_to_ranges(left_bits | right_bits, base));
        assert_eq!(left.difference(&right), bits_to_ranges(left_bits & !right_bits, base));
        assert_eq!(Ranges::from_subnets(left.subnets(Family::V6)), left);
        assert_eq!(left.overlaps(&right), left_bits & right_bits != 0);
        assert_eq!(left.is_superset(&right), right_bits & !left_bits == 0);
        assert_eq!(left.size(), u128::from(left_bits.count_ones()));
    }
}
