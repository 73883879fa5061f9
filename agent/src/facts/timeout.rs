//! Reads a fact (one piece of information about the host or its cluster) with a timeout.
//!
//! A read from a dead NFS mount cannot be interrupted. So each read runs on a thread of its own, which is abandoned if
//! it takes too long.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::error::{FactError, FactResult};
use crate::host::time_limit::TimeLimit;

/// A fact of any type.
type BoxedFact = Box<dyn Any + Send>;

/// The names of the facts that are being read, perhaps since an earlier run of the checks. Clones share the same set.
#[derive(Clone, Default)]
pub struct PendingReads(Arc<Mutex<BTreeSet<String>>>);

impl PendingReads {
    /// Runs `read` on a new thread, and waits for `timeout`. It waits longer while the agent is working or runs a
    /// program, or the host is busy.
    ///
    /// Fails immediately if an earlier read of the fact `name` has not returned, so that blocked threads do not pile
    /// up.
    pub fn read_with_timeout<T: Send + 'static>(
        &self,
        name: &str,
        timeout: Duration,
        read: impl FnOnce() -> FactResult<T> + Send + 'static,
    ) -> FactResult<T> {
        let fact = self.read_boxed(name, timeout, Box::new(|| Ok(Box::new(read()?))))?;
        Ok(*fact.downcast().expect("`read` returns a T"))
    }

    /// This is not generic, because a copy for each type of fact would add to the service's memory.
    fn read_boxed(
        &self,
        name: &str,
        timeout: Duration,
        read: Box<dyn FnOnce() -> FactResult<BoxedFact> + Send>,
    ) -> FactResult<BoxedFact> {
        let timed_out =
            |time: Duration| FactError::new(format!("reading the {name} took more than {} s", time.as_secs()));
        let guard = self.start(name).ok_or_else(|| timed_out(timeout))?;

        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let fact = read();
            drop(guard);
            // After a timeout there is no receiver.
            let _ = sender.send(fact);
        })?;

        // The whole agent is watched, because this read may be waiting for another fact's thread or program.
        let mut limit = TimeLimit::for_agent(timeout);
        while let Some(wait) = limit.next_wait() {
            match receiver.recv_timeout(wait) {
                Ok(fact) => return fact,
                Err(RecvTimeoutError::Timeout) => {}
                // The thread has panicked.
                Err(RecvTimeoutError::Disconnected) => {
                    let reason = format!("reading the {name} failed because of a bug in joinwright");
                    return Err(FactError::new(reason));
                }
            }
        }
        Err(timed_out(limit.elapsed()))
    }

    /// Marks the fact as being read. Returns `None` if it already is.
    fn start(&self, name: &str) -> Option<PendingReadGuard> {
        if !self.names().insert(name.to_owned()) {
            return None;
        }
        Some(PendingReadGuard {
            reads: self.clone(),
            name: name.to_owned(),
        })
    }

    fn names(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Removes a fact from the pending reads when it is dropped, which also happens if the read panics.
struct PendingReadGuard {
    reads: PendingReads,
    name: String,
}

impl Drop for PendingReadGuard {
    fn drop(&mut self) {
        self.reads.names().remove(&self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Duration = Duration::from_millis(10);
    const LONG: Duration = Duration::from_secs(25);

    #[test]
    fn a_blocked_read_times_out_and_is_not_started_again() {
        let reads = PendingReads::default();
        let (_sender, never_receives) = mpsc::channel::<()>();

        let blocked = reads.read_with_timeout("disks", SHORT, move || Ok(never_receives.recv()));
        let reason = blocked.unwrap_err().reason;
        assert!(reason.starts_with("reading the disks took more than"));
        assert!(reads.read_with_timeout("disks", LONG, || Ok(())).is_err());

        // Another fact can still be read, and more than once.
        assert_eq!(reads.read_with_timeout("swap", LONG, || Ok(1)), Ok(1));
        assert_eq!(reads.read_with_timeout("swap", LONG, || Ok(1)), Ok(1));
    }

    #[test]
    fn a_read_gets_more_time_while_its_program_runs() {
        let run_for_too_long = || Ok(crate::host::exec::output("sleep", &["1.5"])?);
        let result = PendingReads::default().read_with_timeout("version", Duration::from_secs(1), run_for_too_long);
        assert_eq!(result, Ok(String::new()));
    }

    #[test]
    fn a_read_that_is_working_gets_more_time() {
        let timeout = Duration::from_secs(1);
        let start = std::time::Instant::now();
        let compute_for_too_long = move || {
            while start.elapsed() < timeout * 3 / 2 {
                std::hint::spin_loop();
            }
            Ok(1)
        };
        let reads = PendingReads::default();
        assert_eq!(reads.read_with_timeout("rules", timeout, compute_for_too_long), Ok(1));
    }
}
