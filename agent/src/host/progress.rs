//! How long work tells of its steps, waits, and is cut short.

use joinwright_common::output::tell;

/// To the person who waits, and to the journal.
pub fn record(line: &str) {
    tell(line);
    log::info!("{line}");
}

/// In a debug build, JOINWRIGHT_FAIL_AT=STEP kills the process at that step, as a power cut would.
pub fn fail_point(step: impl std::fmt::Display) {
    if cfg!(debug_assertions) && std::env::var("JOINWRIGHT_FAIL_AT").is_ok_and(|at| at == step.to_string()) {
        let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
    }
}
