//! The faults that the benchmarks cause on a worker that has not joined.

use joinwright_model::report::Status;

pub struct Fault {
    pub name: &'static str,
    /// Breaks something on the host.
    pub script: &'static str,
    /// The checks that report the fault. The first is the check that was written to detect it.
    pub check_ids: &'static [&'static str],
    /// The status of that check.
    pub status: Status,
    /// Texts in that check's finding. The first names the cause.
    pub texts: &'static [&'static str],
    pub apply_effect: ApplyEffect,
}

/// What `joinwright-agent apply` does about a fault.
#[derive(PartialEq)]
pub enum ApplyEffect {
    Fixes,
    ChangesNothing,
}

/// Turns the rows of the *gallery*, the tests' list of faults, into a constant. The tests have their own version of
/// this macro.
macro_rules! gallery {
    ($($name:ident: $script:literal => $status:ident $ids:tt $texts:tt $effect:ident;)+) => {
        pub const GALLERY: &[Fault] = &[$(Fault {
            name: stringify!($name),
            script: $script,
            check_ids: &$ids,
            status: Status::$status,
            texts: &$texts,
            apply_effect: ApplyEffect::$effect,
        }),+];
    };
}

include!("../scenarios/stacked/faults.rs");
