//! The bundles that were installed here before, as far as the undo logs go back.

use joinwright_model::bundle::Manifest;

use super::log::Log;
use crate::bundle::INSTALLED;

/// A log that cannot be read is left out.
pub fn earlier_manifests() -> Vec<Manifest> {
    let records = Log::all_readable().into_iter().flat_map(|log| log.files).filter(|record| record.path == INSTALLED);
    records.filter_map(|record| Manifest::parse(record.before.content()?).ok()).collect()
}
