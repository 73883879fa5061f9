//! The process's one tokio runtime, and the way to run async code on it. clippy.toml forbids creating another.

use std::io;
use std::pin::Pin;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// How long the process waits for its tasks before it exits.
const EXIT_TIMEOUT: Duration = Duration::from_millis(250);

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// Returns the runtime, and starts it on first use. If that fails, the next call tries again.
#[allow(clippy::disallowed_methods)]
fn get_or_start_runtime() -> io::Result<&'static Runtime> {
    static START_LOCK: Mutex<()> = Mutex::new(());
    let _guard = START_LOCK.lock().unwrap_or_else(PoisonError::into_inner);

    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    // Only the multi-thread scheduler supports `block_in_place`. One worker thread is enough.
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// Runs `future` to completion on the calling thread. Async code may call this too, at any depth.
///
/// An error means that the runtime could not be started.
pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let mut output = None;
    block_on_boxed(Box::pin(async { output = Some(future.await) }))?;
    Ok(output.expect("the future has completed"))
}

/// This is not generic, because a copy for each caller would add to the service's memory.
#[allow(clippy::disallowed_methods)]
fn block_on_boxed(future: Pin<Box<dyn Future<Output = ()> + '_>>) -> io::Result<()> {
    let runtime = get_or_start_runtime()?;
    tokio::task::block_in_place(|| runtime.block_on(future));
    Ok(())
}

/// Waits briefly for the remaining tasks, before the process exits.
///
/// This lets connections finish their TLS handshakes. A server logs every handshake that is interrupted.
pub fn wait_for_tasks() {
    let Some(runtime) = RUNTIME.get() else { return };
    let start = Instant::now();
    while runtime.metrics().num_alive_tasks() > 0 && start.elapsed() < EXIT_TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(test)]
mod tests {
    use crate::host::{block_on, exec};

    /// Runs a program, which calls `block_on` internally.
    fn echo() -> String {
        exec::output("echo", &["nested"]).unwrap()
    }

    #[test]
    fn async_code_may_call_code_that_blocks_on_a_future() {
        let in_a_future = block_on(async { echo() });
        assert_eq!(in_a_future.unwrap(), "nested\n");

        let in_a_nested_future = block_on(async { block_on(async { echo() }).unwrap() });
        assert_eq!(in_a_nested_future.unwrap(), "nested\n");

        let in_a_task = block_on(async { tokio::spawn(async { echo() }).await });
        assert_eq!(in_a_task.unwrap().unwrap(), "nested\n");

        let in_a_blocking_task = block_on(async { tokio::task::spawn_blocking(echo).await });
        assert_eq!(in_a_blocking_task.unwrap().unwrap(), "nested\n");
    }
}
