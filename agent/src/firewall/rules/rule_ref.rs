//! A reference to one rule of a `Ruleset`, or to the policy of one of its chains.

/// The indexes that lead to a rule in a `Ruleset`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RuleRef {
    pub table: usize,
    pub chain: usize,
    /// `None` stands for the chain's policy.
    pub rule: Option<usize>,
}
