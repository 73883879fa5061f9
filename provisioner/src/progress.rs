//! Shows a progress bar on the terminal during the steps that take a while in a large cluster.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};
use joinwright_common::parallel;

/// A step with fewer items ends too quickly for a bar to be read.
const MIN_ITEMS_FOR_BAR: usize = 500;
/// The number of items in a chunk. It is large enough to be worth splitting among threads.
const CHUNK_SIZE: usize = 500;

/// Yields `items`, and advances a bar named `label` with each.
pub fn track<I: ExactSizeIterator>(label: &'static str, items: I) -> impl Iterator<Item = I::Item> {
    let bar = match ProgressStyle::with_template("{msg:12} {wide_bar} {pos}/{len}") {
        Ok(style) if items.len() >= MIN_ITEMS_FOR_BAR => ProgressBar::new(items.len() as u64).with_style(style),
        _ => ProgressBar::hidden(),
    };
    items.progress_with(bar.with_message(label).with_finish(ProgressFinish::AndClear))
}

/// Like [`track`], but yields the items in chunks, each of which can be processed in parallel.
pub fn track_chunks<T>(label: &'static str, items: impl ExactSizeIterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    let mut items = track(label, items).fuse();
    std::iter::from_fn(move || {
        let chunk: Vec<T> = items.by_ref().take(CHUNK_SIZE).collect();
        if chunk.is_empty() { None } else { Some(chunk) }
    })
}

/// Calls `function` for every item, on all CPUs, and advances a bar named `label`. The results are in the order of the
/// items, which are dropped as it goes.
pub fn map_in_parallel<T: Sync, R: Send>(
    label: &'static str,
    items: Vec<T>,
    function: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut results = Vec::new();
    for chunk in track_chunks(label, items.into_iter()) {
        results.extend(parallel::map(&chunk, parallel::thread_count(), &function)?);
    }
    Ok(results)
}
