//! Runs async code from a command, which is otherwise synchronous.

use anyhow::Result;

/// Runs `future` to its end on this thread.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(future);
    // Dropping the runtime would wait for a DNS lookup that has timed out.
    runtime.shutdown_background();
    result
}
