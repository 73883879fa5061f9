//! Helpers that the checks of the container runtime share.

use crate::checks::prelude::*;
use crate::facts::runtime::ContainerdConfig;
use crate::host::cri::RuntimeInfo;

/// containerd's configuration, which is read only if `runtime` is containerd.
pub fn config_if_containerd<'a>(facts: &'a Facts, runtime: &RuntimeInfo) -> Fact<Option<&'a ContainerdConfig>> {
    if !runtime.is_containerd() {
        return Ok(None);
    }
    Ok(facts.containerd_config()?.as_ref())
}
