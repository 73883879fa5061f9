//! Sets of numbers, such as addresses or ports, so that one pass over the rules judges all of them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use joinwright_model::net::Family;

/// Inclusive spans, in order, that neither overlap nor touch.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Ranges(Vec<(u128, u128)>);

pub fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

pub fn address(number: u128, family: Family) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::from_bits(number as u32).into(),
        Family::V6 => Ipv6Addr::from_bits(number).into(),
    }
}

pub fn span(net: IpNet) -> (u128, u128) {
    (number(net.network()), number(net.broadcast()))
}

impl FromIterator<(u128, u128)> for Ranges {
    fn from_iter<I: IntoIterator<Item = (u128, u128)>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().filter(|(first, last)| first <= last).collect();
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        Self(spans)
    }
}

impl Ranges {
    pub fn one(value: u128) -> Self {
        Self::between(value, value)
    }

    pub fn between(first: u128, last: u128) -> Self {
        [(first, last)].into_iter().collect()
    }

    pub fn of_nets(nets: impl IntoIterator<Item = impl Into<IpNet>>) -> Self {
        nets.into_iter().map(|net| span(net.into())).collect()
    }

    /// Every address of a family.
    pub fn everyone(family: Family) -> Self {
        Self::between(
            0,
            if family == Family::V4 {
                u32::MAX.into()
            } else {
                u128::MAX
            },
        )
    }

    /// The fewest subnets that hold exactly these addresses.
    pub fn subnets(&self, family: Family) -> impl Iterator<Item = IpNet> {
        let bits = if family == Family::V4 { 32 } else { 128 };
        let host_mask = |host_bits: u32| u128::MAX.checked_shr(128 - host_bits).unwrap_or(0);
        self.0.iter().flat_map(move |&(first, last)| {
            let mut next = Some(first);
            std::iter::from_fn(move || {
                let first = next.filter(|next| *next <= last)?;
                let host_bits = (0..=first.trailing_zeros().min(bits)).rfind(|it| first | host_mask(*it) <= last)?;
                next = (first | host_mask(host_bits)).checked_add(1);
                IpNet::new(address(first, family), (bits - host_bits) as u8).ok()
            })
        })
    }

    pub fn spans(&self) -> &[(u128, u128)] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn only_value(&self) -> Option<u128> {
        if let [(first, last)] = self.0[..] {
            (first == last).then_some(first)
        } else {
            None
        }
    }

    /// Saturates for the whole of IPv6.
    pub fn size(&self) -> u128 {
        self.0.iter().fold(0, |size: u128, (first, last)| {
            size.saturating_add(last - first).saturating_add(1)
        })
    }

    fn touching(&self, (first, last): (u128, u128)) -> &[(u128, u128)] {
        &self.0[self.0.partition_point(|span| span.1 < first)..self.0.partition_point(|span| span.0 <= last)]
    }

    pub fn contains(&self, value: u128) -> bool {
        !self.touching((value, value)).is_empty()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (few, many) = if self.0.len() < other.0.len() {
            (self, other)
        } else {
            (other, self)
        };
        few.0.iter().any(|span| !many.touching(*span).is_empty())
    }

    pub fn covers(&self, other: &Self) -> bool {
        other
            .0
            .iter()
            .all(|span| matches!(self.touching(*span), [own] if own.0 <= span.0 && span.1 <= own.1))
    }

    pub fn and(&self, other: &Self) -> Self {
        let parts = |span: &(u128, u128)| {
            let span = *span;
            other
                .touching(span)
                .iter()
                .map(move |theirs| (span.0.max(theirs.0), span.1.min(theirs.1)))
        };
        Self(self.0.iter().flat_map(parts).collect())
    }

    pub fn or(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).copied().collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for &(first, last) in &self.0 {
            let mut next = Some(first);
            for hole in other.touching((first, last)) {
                left.extend(next.filter(|next| *next < hole.0).map(|next| (next, hole.0 - 1)));
                next = hole.1.checked_add(1);
            }
            left.extend(next.filter(|next| *next <= last).map(|next| (next, last)));
        }
        Self(left)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

        #[test]
        fn they_behave_as_sets_at_both_ends_of_the_numbers(
            spans in prop::array::uniform2(prop::collection::vec((0..24_u128, 0..24_u128), 0..5)),
            base in prop::sample::select(vec![0, u128::MAX - 23]),
        ) {
            let [a, b]: [Ranges; 2] = spans.clone().map(|spans| spans.iter().map(|span| (base + span.0, base + span.1)).collect());
            let [x, y] = spans.map(|spans| spans.iter().flat_map(|span| span.0..=span.1).fold(0_u32, |bits, at| bits | 1 << at));
            let from_bits = |bits: u32| (0..24).filter(|at| bits >> at & 1 == 1).map(|at| (base + at, base + at)).collect::<Ranges>();
            prop_assert_eq!([a.and(&b), a.or(&b), a.without(&b)], [x & y, x | y, x & !y].map(from_bits));
            prop_assert_eq!(&Ranges::of_nets(a.subnets(Family::V6)), &a);
            prop_assert_eq!((a.overlaps(&b), a.covers(&b), a.size()), (x & y != 0, y & !x == 0, x.count_ones().into()));
        }
    }
}
