//! Helpers that the checks of the container runtime share.

use crate::checks::prelude::*;
use crate::facts::runtime::ContainerdConfig;
use crate::host::cri::RuntimeInfo;

/// Returns containerd's configuration, `None` for another runtime, or an error if the configuration cannot be read.
pub fn config_if_containerd<'a>(facts: &'a Facts, runtime: &RuntimeInfo) -> FactResult<Option<&'a ContainerdConfig>> {
    if !runtime.is_containerd() {
        return Ok(None);
    }
    Ok(facts.containerd_config()?.as_ref())
}
