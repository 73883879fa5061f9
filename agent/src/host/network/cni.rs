//! Reads the files that the CNI plugin keeps on the host.

use anyhow::Result;
use ipnet::IpNet;
use joinwright_model::cni::{Cni, CniName, Encapsulation};
use joinwright_model::systemd::{environment_file, last};
use joinwright_model::text_file::TextFile;

use crate::host::files;

/// The folder in which the container runtime looks for CNI configs.
//@rename CNI_CONFIG_DIR
pub const CONFIGS: &str = "/etc/cni/net.d";
/// The file to which flannel writes the pod subnets when it starts.
//@rename FLANNEL_SUBNET_FILE
pub const FLANNEL_SUBNET: &str = "/run/flannel/subnet.env";

const CONFIG_EXTENSIONS: [&str; 3] = [".conf", ".conflist", ".json"];

/// The JSON string by which each known plugin is recognised in a config.
const PLUGIN_MARKERS: [(&str, CniName); 3] = [
    ("\"flannel\"", CniName::Flannel),
    ("\"calico\"", CniName::Calico),
    ("\"cilium-cni\"", CniName::Cilium),
];

/// Reads the CNI config that the container runtime uses, which is the first by name.
//@rename read_active_config
pub fn config() -> Result<Option<TextFile>> {
    for name in files::names(CONFIGS)? {
        if CONFIG_EXTENSIONS.iter().any(|extension| name.ends_with(extension)) {
            let file = files::required(&format!("{CONFIGS}/{name}"))?;
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// Detects the plugin from the active CNI config. Returns `None` if there is no config, or the plugin is not known.
//@rename detect_plugin
pub fn installed() -> Result<Option<Cni>> {
    let Some(file) = config()? else {
        return Ok(None);
    };
    for (marker, name) in PLUGIN_MARKERS {
        if file.text.contains(marker) {
            return Ok(Some(Cni {
                name,
                // The config does not name the encapsulation. A guess would require the wrong kernel module and ports.
                encapsulation: Encapsulation::None,
                mtu: None,
            }));
        }
    }
    Ok(None)
}

/// Reads the cluster's pod subnets from flannel's file. Returns none if flannel has not started.
//@rename read_flannel_subnets
pub fn flannel_subnets() -> Result<Vec<IpNet>> {
    let file = files::text(FLANNEL_SUBNET)?.unwrap_or_default();
    let variables = environment_file(&file);

    let mut subnets = Vec::new();
    for name in ["FLANNEL_NETWORK", "FLANNEL_IPV6_NETWORK"] {
        if let Some(variable) = last(&variables, "", name)
            && let Ok(subnet) = variable.value.parse()
        {
            subnets.push(subnet);
        }
    }
    Ok(subnets)
}
