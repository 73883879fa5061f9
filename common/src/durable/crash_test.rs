//! Lets the tests kill the process in the middle of writing files, to check that the next run recovers.

use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::{SIGKILL, raise};

/// Kills the process if `JOINWRIGHT_FAIL_AT` is `file-N` and this is call number N, counted from 0.
///
/// It does nothing in a release build.
pub fn fail_point() {
    static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);

    if cfg!(debug_assertions) {
        let this_point = format!("file-{}", CALL_COUNT.fetch_add(1, Ordering::Relaxed));
        if std::env::var("JOINWRIGHT_FAIL_AT").is_ok_and(|chosen_point| chosen_point == this_point) {
            let _ = raise(SIGKILL);
        }
    }
}
