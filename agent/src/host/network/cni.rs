//! The network plugin's files.

use anyhow::Result;
use joinwright_model::cni::{Cni, CniName, Encapsulation};
use joinwright_model::systemd::{environment_file, last};
use joinwright_model::text_file::TextFile;

use crate::host::files;

pub const CONFIGS: &str = "/etc/cni/net.d";
pub const FLANNEL_SUBNET: &str = "/run/flannel/subnet.env";

/// The runtime uses the first config by name.
pub fn config() -> Result<Option<TextFile>> {
    let is_config = |name: &String| {
        [".conf", ".conflist", ".json"]
            .iter()
            .any(|ending| name.ends_with(ending))
    };
    let first = files::names(CONFIGS)?.into_iter().find(is_config);
    first
        .map(|name| files::required(&format!("{CONFIGS}/{name}")))
        .transpose()
}

pub fn installed() -> Result<Option<Cni>> {
    let Some(TextFile { text: config, .. }) = config()? else {
        return Ok(None);
    };
    let known = [
        ("\"flannel\"", CniName::Flannel),
        ("\"calico\"", CniName::Calico),
        ("\"cilium-cni\"", CniName::Cilium),
    ];
    let name = known
        .into_iter()
        .find(|(kind, _)| config.contains(kind))
        .map(|(_, name)| name);
    // The config does not say how traffic travels, and a guess would ask for the wrong module and ports.
    Ok(name.map(|name| Cni {
        name,
        encapsulation: Encapsulation::None,
        mtu: None,
    }))
}

pub fn flannel_subnets() -> Result<Vec<ipnet::IpNet>> {
    let variables = environment_file(&files::text(FLANNEL_SUBNET)?.unwrap_or_default());
    let subnet = |key| last(&variables, "", key)?.value.parse().ok();
    Ok(["FLANNEL_NETWORK", "FLANNEL_IPV6_NETWORK"]
        .into_iter()
        .filter_map(subnet)
        .collect())
}
