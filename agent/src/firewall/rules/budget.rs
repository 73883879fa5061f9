//! Limits the work of evaluating traffic, so that no ruleset can make the agent hang.

use std::cell::Cell;

/// The limit for one evaluation. A step is one rule tried, or one range of addresses or ports compared.
const MAX_STEPS: usize = 10_000_000;

/// The evaluation was given up, because it reached a limit on its steps, its memory or the depth of jumps.
#[derive(Debug, thiserror::Error)]
#[error(
    "the firewall's rules are too complex to evaluate: they take over {} million steps, split the addresses into too \
     many ranges, or jump in a loop",
    MAX_STEPS / 1_000_000
)]
pub struct RulesetTooComplex;

/// Counts the steps that an evaluation has taken.
#[derive(Default)]
pub struct StepBudget {
    spent: Cell<usize>,
}

impl StepBudget {
    /// Adds `steps` to the count, and fails if that takes it over the limit.
    pub fn spend(&self, steps: usize) -> Result<(), RulesetTooComplex> {
        let spent = self.spent.get().saturating_add(steps);
        self.spent.set(spent);
        if spent > MAX_STEPS {
            Err(RulesetTooComplex)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::test_fixtures::{filter_table, flow_between_pods, pod_address};

    #[test]
    fn thousands_of_rules_that_alternate_between_drop_and_accept_exceed_the_budget() {
        let mut lines = String::new();
        for number in 0..20_000 {
            let source = pod_address(number * 2);
            let destination = pod_address(number);
            let target = if number % 2 == 0 { "DROP" } else { "ACCEPT" };
            lines += &format!("-A FORWARD -s {source} -d {destination} -j {target}\n");
        }

        let result = filter_table(&lines).evaluate(&flow_between_pods(), &StepBudget::default());

        let error = result.err().unwrap();
        assert!(error.to_string().contains("over 10 million steps"), "{error}");
    }
}
