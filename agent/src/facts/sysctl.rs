//! Live sysctls, and everything that sets them at boot.

use std::collections::BTreeMap;

use joinwright_model::kernel::bridge_sysctl;
use joinwright_model::net::{Family, HasFamily};
use joinwright_model::systemd::{Setting, boolean, last};
use joinwright_model::text_file::{Place, TextFile};

use super::firewall::at_boot::variable;
use super::network::Networkd;
use super::{Fact, FactError, Facts};
use crate::host::files;
use crate::host::modules::COMMAND_LINE;
use crate::host::sysctl::{IP_FORWARD, Line, Source, Sources, forwarding_keys, path_of};
use crate::host::systemd::Unit;

#[derive(Default)]
pub struct Sysctls {
    /// The interface with the node's IPv4 address; if that is not known, the one with the default route.
    pub interface: Option<String>,
    /// A key that the kernel lacks is left out.
    pub live: BTreeMap<String, bool>,
    pub sources: Sources,
    /// Why networkd's part is missing. netplan keeps the files that it writes from other users.
    pub unread: Option<FactError>,
}

pub fn live(key: &str) -> anyhow::Result<Option<String>> {
    files::value(&format!("/proc/sys/{key}"))
}

fn source(mut file: TextFile) -> Source {
    let real = files::real_path(&file.path);
    let via = (real != file.path).then(|| std::mem::replace(&mut file.path, real));
    Source { file, via }
}

fn ufw(facts: &Facts) -> Fact<Option<Source>> {
    if !facts.ufw_starts_at_boot()? {
        return Ok(None);
    }
    Ok(files::text(&variable("/etc/default/ufw", "IPT_SYSCTL")?)?.map(source))
}

fn networkd_lines(networkd: &Networkd, interface: Option<&str>) -> Vec<Line> {
    let line = |key: &str, setting: &Setting, on: bool| Line {
        key: key.to_owned(),
        value: Some(u8::from(on).to_string()),
        place: setting.place.clone(),
        via: None,
        text: format!("{}={}", setting.key, setting.value),
    };
    let switch = |settings: &[Setting], name: &str, key: &str| {
        last(settings, "Network", name).and_then(|setting| Some(line(key, setting, boolean(&setting.value)?)))
    };
    let ipv6 = &forwarding_keys(Family::V6, None)[0];
    let mut lines = Vec::new();
    // systemd 256 replaced IPForward=, which only ever turned the global values on, with a switch for each family.
    if networkd.version >= 256 {
        lines.extend(switch(&networkd.global, "IPv4Forwarding", IP_FORWARD));
        lines.extend(switch(&networkd.global, "IPv6Forwarding", ipv6));
        let key = forwarding_keys(Family::V4, interface)
            .pop()
            .filter(|_| interface.is_some());
        lines.extend(key.and_then(|key| switch(&networkd.of_node_interface, "IPv4Forwarding", &key)));
    } else if let Some(setting) = last(&networkd.of_node_interface, "Network", "IPForward") {
        let keys = [("ipv4", IP_FORWARD), ("ipv6", ipv6)].into_iter();
        let wanted = keys.filter(|(family, _)| setting.value == *family || boolean(&setting.value) == Some(true));
        lines.extend(wanted.map(|(_, key)| line(key, setting, true)));
    }
    lines
}

impl Facts {
    pub fn node_interface(&self) -> Fact<Option<String>> {
        let links = self.links()?;
        let own = self
            .expected
            .addresses
            .iter()
            .filter(|address| address.is_ipv4())
            .find_map(|address| links.find(*address));
        let routed = || {
            links
                .default_routes()
                .find(|route| route.to.family() == Family::V4)
                .map(|route| &route.interface)
        };
        Ok(own.map(|own| &own.interface).or_else(routed).cloned())
    }
}

pub fn sysctls(facts: &Facts) -> Fact<Sysctls> {
    let interface = facts.node_interface()?;
    let mut values = BTreeMap::new();
    for family in Family::ALL {
        for key in forwarding_keys(*family, interface.as_deref())
            .into_iter()
            .chain([path_of(bridge_sysctl(*family))])
        {
            values.extend(live(&key)?.map(|value| (key, value != "0")));
        }
    }
    let parameters = facts
        .command_line()?
        .iter()
        .filter_map(|word| word.strip_prefix("sysctl.").or(word.strip_prefix("sysctl/")));
    let sources = Sources {
        command_line: parameters
            .filter_map(|text| Line::parse(text, Place::whole(COMMAND_LINE)))
            .collect(),
        folders: files::merged(&files::search_path("sysctl.d"), ".conf")?
            .into_iter()
            .map(source)
            .collect(),
        loader_is_masked: facts.units()?.is("systemd-sysctl.service", Unit::is_masked),
        sysctl_conf: files::text("/etc/sysctl.conf")?.map(source),
        ufw: ufw(facts)?,
        networkd: facts
            .networkd()
            .into_iter()
            .flatten()
            .flat_map(|networkd| networkd_lines(networkd, interface.as_deref()))
            .collect(),
        without: Default::default(),
    };
    Ok(Sysctls {
        interface,
        live: values,
        sources,
        unread: facts.networkd().err(),
    })
}
