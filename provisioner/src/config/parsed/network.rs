//! The `network` section of the cluster file.

use ipnet::IpNet;
use joinwright_model::InvalidValue;
use joinwright_model::cni::{CniName, Encapsulation};
use joinwright_model::net::parse_decimal;

use super::files::ManifestSource;
use super::firewall::SourceSubnet;
use crate::yaml::{Field, List, Required, ShortOrLong, impl_scalars, sections};

sections! {
    /// The `network` section.
    Network {
        /// The subnet for pods, one per IP family. Default: 10.244.0.0/16 and fd00:10:244::/56.
        "podSubnet" pod_subnet: Field<List<IpNet>>,
        /// The subnet for Services, one per IP family. Default: 10.96.0.0/12 and fd00:10:96::/112.
        "serviceSubnet" service_subnet: Field<List<IpNet>>,
        /// The subnets that contain the nodes' addresses. Default, with up to 100 nodes: each node's address.
        "nodeSubnets" node_subnets: Field<List<IpNet>>,
        /// The addresses or subnets, beside the nodes', from which the API servers and the agents may be reached.
        "adminSubnets" admin_subnets: Field<List<SourceSubnet>>,
        /// The network plugin. Default: flannel, which you install yourself.
        "cni" cni: Field<ShortOrLong<CniName, Cni>>,
    }

    /// The long form of `network.cni`.
    Cni {
        /// The plugin: flannel, calico, calico-etcd, cilium or none.
        "name" name: Required<CniName>,
        /// How pod traffic is carried between nodes. Default: as in the plugin's standard manifest.
        "encapsulation" encapsulation: Field<Encapsulation>,
        /// The MTU of pod interfaces. Default: the plugin detects it.
        "mtu" mtu: Field<Mtu>,
        /// Whether `bootstrap` installs Flannel or Calico. Default: true with `manifest`, and otherwise false.
        "install" install: Field<bool>,
        /// The paths or URLs of the plugin's manifests. Default, with `install`: upstream's.
        "manifest" manifest: Field<List<ManifestSource>>,
    }
}

/// An MTU of at least 576, the minimum for IPv4.
#[derive(Debug)]
pub struct Mtu(pub u16);

impl_scalars! {
    Mtu: parse_mtu => {"type": "integer", "minimum": 576, "maximum": 65535};
}

fn parse_mtu(text: &str) -> Result<Mtu, InvalidValue> {
    match parse_decimal(text) {
        Some(mtu @ 576..) => Ok(Mtu(mtu)),
        _ => Err(InvalidValue::new(
            "this is not an MTU",
            "Use a number from 576 to 65535.",
        )),
    }
}
