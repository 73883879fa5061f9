//! Validates `network.cni`: the network plugin, its encapsulation and its MTU.

use joinwright_model::cni::{Cni, CniName, Encapsulation};
use joinwright_model::join;
use joinwright_model::net::Family;

use crate::config::parsed;
use crate::yaml::{Field, Located, Problems, ShortOrLong};

const MIN_IPV6_MTU: u16 = 1280;

/// Returns the network plugin's settings. `families` are the cluster's IP families.
pub fn validate(
    field: &Field<ShortOrLong<CniName, parsed::Cni>>,
    families: &[Family],
    problems: &mut Problems,
) -> Option<Cni> {
    if field.is_absent() {
        return Some(default_settings(CniName::Flannel, families));
    }
    let section = match field.get()? {
        ShortOrLong::Short(name) => return Some(default_settings(*name, families)),
        ShortOrLong::Long(section) => section,
    };

    let mut cni = default_settings(*section.name.get()?, families);
    if let Some(encapsulation) = section.encapsulation.located() {
        check_encapsulation(encapsulation, cni.name, families, problems);
        cni.encapsulation = encapsulation.value;
    }
    if let Some(mtu) = section.mtu.located() {
        if mtu.0 < MIN_IPV6_MTU && families.contains(&Family::V6) {
            let message = format!("IPv6 needs an MTU of at least {MIN_IPV6_MTU}");
            problems.add_error(&mtu.location, message, "Raise the MTU.");
        }
        cni.mtu = Some(mtu.0);
    }
    Some(cni)
}

/// Returns the settings of the plugin's standard manifest, adjusted for a cluster without IPv4.
fn default_settings(name: CniName, families: &[Family]) -> Cni {
    let mut cni = Cni::from(name);
    if !works_with_families(cni.encapsulation, families) {
        // This is Calico, whose default is IP-in-IP. It routes IPv6 without a tunnel.
        cni.encapsulation = Encapsulation::None;
    }
    cni
}

fn check_encapsulation(
    encapsulation: &Located<Encapsulation>,
    plugin: CniName,
    families: &[Family],
    problems: &mut Problems,
) {
    let mut supported = plugin.encapsulations().to_vec();
    supported.retain(|candidate| works_with_families(*candidate, families));

    if !supported.contains(&encapsulation.value) {
        problems.add_error(
            &encapsulation.location,
            format!("{plugin} cannot use this with {}", join(families, " and ")),
            format!("Use one of: {}.", join(supported, ", ")),
        );
    }
}

/// Whether a cluster with these families can use the encapsulation. IP-in-IP carries only IPv4.
fn works_with_families(encapsulation: Encapsulation, families: &[Family]) -> bool {
    encapsulation != Encapsulation::Ipip || families.contains(&Family::V4)
}
