//! The placeholder that `joinwright import` writes into a cluster file for a value that it could not find.

use joinwright_model::InvalidValue;

/// The placeholder. A cluster file is invalid until the user has replaced every one.
pub const MISSING_PLACEHOLDER: &str = "<missing>";

/// Returns an error if `text` is the placeholder.
pub fn reject_placeholder(text: &str) -> Result<(), InvalidValue> {
    if text == MISSING_PLACEHOLDER {
        return Err(InvalidValue::new(
            "`import` found no value for this",
            "Replace <missing> with the cluster's value.",
        ));
    }
    Ok(())
}
