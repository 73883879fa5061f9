//! Maps a function over a slice on several threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use anyhow::Result;

/// More threads than this only cost memory.
const MAX_THREADS: usize = 8;

/// Returns how many threads to use: one for each CPU, up to `MAX_THREADS`.
pub fn thread_count() -> usize {
    thread::available_parallelism().map_or(1, |cpus| cpus.get().min(MAX_THREADS))
}

/// Calls `function` for every item on up to `thread_count` threads, one of which is the calling thread.
///
/// The results are in the order of the items. A failure does not stop the other items. If several items fail, the
/// error comes from the earliest of them in the slice.
pub fn map<T: Sync, R: Send>(
    items: &[T],
    thread_count: usize,
    function: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next_index = AtomicUsize::new(0);
    let worker = || process_items(items, &next_index, &function);

    let mut indexed_results = thread::scope(|scope| {
        let mut handles = Vec::new();
        for _ in 1..thread_count.min(items.len()) {
            match thread::Builder::new().spawn_scoped(scope, worker) {
                Ok(handle) => handles.push(handle),
                // If no more threads can start, those that are running do all the work.
                Err(_) => break,
            }
        }

        let mut results = worker();
        for handle in handles {
            results.extend(handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
        }
        results
    });

    indexed_results.sort_by_key(|(index, _)| *index);
    indexed_results.into_iter().map(|(_, result)| result).collect()
}

/// Processes items until none is left, and returns each result with its item's index.
///
/// The threads take one item at a time from a shared counter, because some items take longer than others.
fn process_items<T, R>(items: &[T], next_index: &AtomicUsize, function: impl Fn(&T) -> R) -> Vec<(usize, R)> {
    let mut results = Vec::new();
    loop {
        let index = next_index.fetch_add(1, Ordering::Relaxed);
        let Some(item) = items.get(index) else {
            return results;
        };
        results.push((index, function(item)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn double_if_below_9(number: &usize) -> Result<usize> {
        anyhow::ensure!(*number < 9, "{number}");
        Ok(number * 2)
    }

    #[test]
    fn results_and_errors_match_a_sequential_map() {
        for length in 0..20 {
            let items: Vec<_> = (0..length).collect();
            let expected: Result<Vec<_>> = items.iter().map(double_if_below_9).collect();
            let expected = expected.map_err(|error| error.to_string());
            for thread_count in 1..5 {
                let actual = map(&items, thread_count, double_if_below_9).map_err(|error| error.to_string());
                assert_eq!(actual, expected);
            }
        }
    }
}
