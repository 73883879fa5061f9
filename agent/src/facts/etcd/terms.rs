//! How the raft term has risen over the looks of one run.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::facts::{Fact, Facts};

pub const WINDOW: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<VecDeque<(Instant, u64)>>>);

/// Over no time, at the first look.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rise {
    pub terms: u64,
    pub over: Duration,
}

impl Memory {
    fn note(&self, now: Instant, term: u64) -> Rise {
        let mut looks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A lower term is that of a restored cluster.
        looks.retain(|(_, earlier)| *earlier <= term);
        looks.push_back((now, term));
        while looks.get(1).is_some_and(|(then, _)| now - *then >= WINDOW) {
            looks.pop_front();
        }
        looks.front().map_or_else(Rise::default, |(then, first)| Rise {
            terms: term - first,
            over: now - *then,
        })
    }
}

/// Only a member with a leader counts: one that is cut off may raise its own term for ever.
pub fn rise(facts: &Facts) -> Fact<Rise> {
    let terms = facts
        .etcd_views()?
        .into_iter()
        .filter(|(_, view)| view.has_leader)
        .filter_map(|(_, view)| view.term);
    Ok(terms
        .max()
        .map_or_else(Rise::default, |term| facts.memory.terms.note(Instant::now(), term)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elections_leave_the_window() {
        let (memory, start) = (Memory::default(), Instant::now());
        let rise = |minute: u64, term| memory.note(start + Duration::from_secs(minute * 60), term).terms;
        assert_eq!(
            [
                rise(0, 9305),
                rise(1, 9310),
                rise(15, 9310),
                rise(16, 9310),
                rise(17, 2)
            ],
            [0, 5, 5, 0, 0]
        );
    }
}
