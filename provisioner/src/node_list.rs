//! Shortens a list of node names for a message.

use joinwright_model::join;
use joinwright_model::names::NodeName;

const MAX_NAMES: usize = 10;

/// Lists the first few names and counts the rest, as in "w1, w2 and 30 more".
pub fn abbreviate<'a>(nodes: impl ExactSizeIterator<Item = &'a NodeName>) -> String {
    let omitted = nodes.len().saturating_sub(MAX_NAMES);
    let names = join(nodes.take(MAX_NAMES), ", ");
    if omitted == 0 {
        names
    } else {
        format!("{names} and {omitted} more")
    }
}
