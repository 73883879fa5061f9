//! The process's one async runtime. clippy.toml forbids making another.

use std::io;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// Starts the runtime on first use. After a failure, the next call tries again.
#[allow(clippy::disallowed_methods)]
fn runtime() -> io::Result<&'static Runtime> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    // Only the multi-thread scheduler has `block_in_place`. One worker is enough.
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// Runs `future` to its end on the calling thread. Async code may call it too, at any depth.
#[allow(clippy::disallowed_methods)]
pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = runtime()?;
    Ok(tokio::task::block_in_place(|| runtime.block_on(future)))
}

/// Before the process exits, gives connections a moment to finish. A server logs a TLS handshake that is cut short.
pub fn drain() {
    let Some(runtime) = RUNTIME.get() else { return };
    let start = Instant::now();
    while runtime.metrics().num_alive_tasks() > 0 && start.elapsed() < DRAIN_TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(test)]
mod tests {
    use crate::host::{block_on, program};

    fn echo() -> String {
        program::ask("echo", &["nested"]).unwrap()
    }

    #[test]
    fn async_code_may_call_code_that_blocks_on_a_future() {
        assert_eq!(block_on(async { echo() }).unwrap(), "nested\n");
        assert_eq!(
            block_on(async { block_on(async { echo() }).unwrap() }).unwrap(),
            "nested\n"
        );
        let in_a_task = block_on(async { tokio::spawn(async { echo() }).await });
        assert_eq!(in_a_task.unwrap().unwrap(), "nested\n");
        let in_a_blocking_task = block_on(async { tokio::task::spawn_blocking(echo).await });
        assert_eq!(in_a_blocking_task.unwrap().unwrap(), "nested\n");
    }
}
