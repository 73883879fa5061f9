//! A limit on the work of judging, so that no ruleset can make it hang.

use std::cell::Cell;

/// For one flow. A step is one rule tried, or one range of addresses or ports compared.
pub const MAX_STEPS: usize = 10_000_000;

#[derive(Debug, thiserror::Error)]
#[error("the rules take over {} million steps to follow, split the addresses too finely, or jump in a loop", MAX_STEPS / 1_000_000)]
pub struct TooIntricate;

/// Counts the steps taken so far.
#[derive(Default)]
pub struct Budget(Cell<usize>);

impl Budget {
    pub fn spend(&self, steps: usize) -> Result<(), TooIntricate> {
        self.0.set(self.0.get().saturating_add(steps));
        if self.0.get() > MAX_STEPS {
            Err(TooIntricate)
        } else {
            Ok(())
        }
    }
}
