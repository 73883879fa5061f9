//! The mark that `import` writes for a value that no file gives.

use joinwright_model::Invalid;

pub const MISSING: &str = "<missing>";

pub fn refuse(text: &str) -> Result<(), Invalid> {
    if text == MISSING {
        return Err(Invalid::new(
            "`import` found no value for this",
            "Replace <missing> with the cluster's value.",
        ));
    }
    Ok(())
}
