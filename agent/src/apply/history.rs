//! The bundles that were installed here before, as far as the undo logs go back.

use super::log::Log;
use crate::bundle::{Bundle, INSTALLED};

/// The one that this log's apply replaced.
pub(super) fn bundle_before(log: &Log) -> Option<Bundle> {
    let record = log.files.iter().find(|record| record.path == INSTALLED)?;
    Bundle::without_files(record.before.content()?).ok()
}

/// A log that cannot be read is left out.
pub fn earlier_bundles() -> Vec<Bundle> {
    Log::all_readable().iter().filter_map(bundle_before).collect()
}
