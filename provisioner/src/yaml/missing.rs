//! The placeholder that `import` writes into a cluster file for a value that it could not find.

use joinwright_model::Invalid;

/// The placeholder. A cluster file is invalid until the user has replaced every one.
//@rename MISSING_PLACEHOLDER
pub const MISSING: &str = "<missing>";

/// Returns an error if `text` is the placeholder.
pub fn reject_placeholder(text: &str) -> Result<(), Invalid> {
    if text == MISSING {
        return Err(Invalid::new(
            "`import` found no value for this",
            "Replace <missing> with the cluster's value.",
        ));
    }
    Ok(())
}
