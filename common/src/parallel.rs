//! One piece of work for many items, on several threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{Builder, scope};

use anyhow::Result;

/// One for each CPU, up to a number past which they only cost memory.
pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(8))
}

/// The results are in the items' order, and an error is that of the first item to have one.
pub fn map<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    // Items differ in cost, so each thread takes the next one that is free.
    let share = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(taken.map_while(|index| Some((index, work(items.get(index)?)))))
    };
    let mut results = scope(|scope| {
        // Where a thread cannot start, this one does its share too.
        let start = |_| Builder::new().spawn_scoped(scope, share).ok();
        let others = Vec::from_iter((1..threads.min(items.len())).map_while(start));
        let mut results = share();
        for thread in others {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_one_thread_would() {
        let below_9 = |number: &usize| {
            if *number < 9 {
                Ok(number * 2)
            } else {
                anyhow::bail!("{number}")
            }
        };
        for (length, threads) in (0..20).flat_map(|length| (1..5).map(move |threads| (length, threads))) {
            let items = Vec::from_iter(0..length);
            let expected = items
                .iter()
                .map(below_9)
                .collect::<Result<Vec<_>>>()
                .map_err(|it| it.to_string());
            assert_eq!(map(&items, threads, below_9).map_err(|it| it.to_string()), expected);
        }
    }
}
