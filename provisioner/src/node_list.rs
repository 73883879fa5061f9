//! Names a list of nodes in a message.

use joinwright_model::join;
use joinwright_model::names::NodeName;

const MOST_NAMES: usize = 10;

/// The first few, and how many more there are.
pub fn some_of<'a>(nodes: impl ExactSizeIterator<Item = &'a NodeName>) -> String {
    let more = nodes.len().saturating_sub(MOST_NAMES);
    join(nodes.take(MOST_NAMES), ", ")
        + &if more > 0 {
            format!(" and {more} more")
        } else {
            String::new()
        }
}
