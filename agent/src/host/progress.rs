//! Reports the steps of a long command, and lets tests kill the command at a chosen step.

use std::fmt::Display;

use joinwright_common::output::print_stderr;
use nix::sys::signal::{Signal, raise};

/// Prints a line of progress on standard error, and logs it to the journal.
pub fn report_progress(line: &str) {
    print_stderr(line);
    log::info!("{line}");
}

/// In a debug build, kills the process if JOINWRIGHT_FAIL_AT names `step`. Tests simulate a power cut with this.
pub fn fail_point(step: impl Display) {
    if cfg!(debug_assertions) && std::env::var("JOINWRIGHT_FAIL_AT").is_ok_and(|name| name == step.to_string()) {
        let _ = raise(Signal::SIGKILL);
    }
}
