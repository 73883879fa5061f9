//! The `converge` procedure, which brings a bundle into effect on a joined node.
//!
//! It plans from the differences that `facts::drift` finds, waits for this node's turn, carries out the first step, and
//! plans again. So it resumes after an interruption, and does nothing if nothing differs. Begin reading in `run.rs`.

/// The kinds of step.
mod action;
/// Protects the settings that an adopted node got by hand.
mod adoption;
/// The state that the steps of one run share.
mod context;
/// Waits until a component that has restarted works, or has failed.
mod health;
/// Turns the differences into steps.
mod plan;
/// What a step needs from the rest of the cluster.
mod preconditions;
/// Refuses a change that a running node cannot take.
mod refusals;
/// The loop that plans, waits and acts.
mod run;
/// Carries out each kind of step.
mod steps;
/// This node's turn under the cluster's lease.
mod turn;
/// The steps that have begun and not finished, and how to undo them.
mod unfinished;
/// Decides whether the versions allow an upgrade.
mod upgrade_rules;

pub use context::Converge;
pub use run::{dry_run, run};
