//! What this host is called, and what makes it one machine.

use std::net::IpAddr;

use anyhow::Context;
use joinwright_model::names::DnsName;
use joinwright_model::net::{Endpoint, Host};
use joinwright_model::paths;
use joinwright_model::text_file::{Place, TextFile};
use serde_yaml::Value as Yaml;

use super::{Fact, Facts};
use crate::host::network::probe;
use crate::host::{block_on, files, program};

pub const MACHINE_ID: &str = "/etc/machine-id";
pub const CLOUD_USER_DATA: &str = "/var/lib/cloud/instance/cloud-config.txt";

pub struct HostName {
    pub live: String,
    pub stored: Option<(Place, String)>,
}

pub fn host_name(_: &Facts) -> Fact<HostName> {
    let file = files::text(paths::HOSTNAME)?.unwrap_or_default();
    Ok(HostName {
        live: nix::unistd::gethostname()
            .context("cannot read the host name")?
            .to_string_lossy()
            .into_owned(),
        stored: file
            .statements()
            .next()
            .map(|(place, name)| (place, name.trim_end_matches('.').to_owned())),
    })
}

#[derive(Default)]
pub struct Machine {
    pub id: Option<String>,
    /// /etc/machine-id is mounted over, as systemd does while it cannot store one.
    pub id_is_transient: bool,
    /// D-Bus's copy, where it is a file of its own: systemd refills an empty machine-id from it.
    pub dbus_id: Option<String>,
    /// Only root may read it, and not every machine has one.
    pub product_uuid: Option<String>,
}

pub fn machine(_: &Facts) -> Fact<Machine> {
    let mounts = files::required("/proc/self/mounts")?.text;
    Ok(Machine {
        id: files::value(MACHINE_ID)?,
        id_is_transient: mounts.contains(&format!(" {MACHINE_ID} tmpfs ")),
        dbus_id: files::value("/var/lib/dbus/machine-id")?,
        product_uuid: files::value("/sys/class/dmi/id/product_uuid").ok().flatten(),
    })
}

/// cloud-init, where it is installed and will run at the next boot.
#[derive(Default)]
pub struct CloudInit {
    pub preserves_name: bool,
    /// Where `preserve_hostname` was last set.
    pub preserve_setting: Option<Place>,
    /// The name that it gave the host the last time.
    pub previous_name: Option<String>,
    pub rewrites_hosts: Option<Place>,
}

pub fn cloud_init(facts: &Facts) -> Fact<Option<CloudInit>> {
    let disabled = facts.command_line()?.iter().any(|word| word == "cloud-init=disabled");
    if disabled || program::find("cloud-init").is_none() || files::exists("/etc/cloud/cloud-init.disabled")? {
        return Ok(None);
    }
    let mut configs: Vec<_> = files::text("/etc/cloud/cloud.cfg")?.into_iter().collect();
    configs.extend(files::merged(&["/etc/cloud/cloud.cfg.d".to_owned()], ".cfg")?);
    configs.extend(files::text("/var/lib/cloud/instance/vendor-cloud-config.txt")?);
    configs.extend(files::text(CLOUD_USER_DATA)?);
    let previous_name = files::value("/var/lib/cloud/data/previous-hostname")?;
    Ok(Some(CloudInit {
        previous_name,
        ..CloudInit::from_configs(&configs)
    }))
}

impl CloudInit {
    pub fn may_rename(&self, name: &str) -> bool {
        !self.preserves_name
            && !self
                .previous_name
                .as_ref()
                .is_some_and(|previous| previous.eq_ignore_ascii_case(name))
    }

    /// The later file wins.
    pub fn from_configs(configs: &[TextFile]) -> Self {
        let setting = |key: &str| {
            configs.iter().rev().find_map(|file| {
                let value = match serde_yaml::from_str::<Yaml>(&file.text).ok()?.get(key)? {
                    Yaml::String(text) => text.to_lowercase(),
                    other => serde_yaml::to_string(other).ok()?.trim().to_owned(),
                };
                Some((
                    file.place_of(key),
                    ["true", "yes", "on", "1", "template"].contains(&value.as_str()),
                ))
            })
        };
        let preserve = setting("preserve_hostname");
        Self {
            preserves_name: preserve.as_ref().is_some_and(|(_, on)| *on),
            preserve_setting: preserve.map(|(place, _)| place),
            previous_name: None,
            rewrites_hosts: setting("manage_etc_hosts")
                .filter(|(_, on)| *on)
                .map(|(place, _)| place),
        }
    }
}

/// An address of a name, and the line of /etc/hosts that gives it, if one does.
pub type Answer = (IpAddr, Option<Place>);

pub struct Resolution {
    pub own: Vec<Answer>,
    pub localhost: Vec<Answer>,
}

pub fn in_hosts(hosts: &TextFile, name: &str) -> Vec<Answer> {
    let entry = |(place, line): (Place, &str)| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok()?;
        words
            .any(|word| word.eq_ignore_ascii_case(name))
            .then_some((address, Some(place)))
    };
    hosts.statements().filter_map(entry).collect()
}

pub fn resolution(facts: &Facts) -> Fact<Resolution> {
    let hosts = files::text(paths::HOSTS)?.unwrap_or_default();
    let resolve = |name: &str| -> Fact<Vec<Answer>> {
        let listed = in_hosts(&hosts, name);
        let Some(name) = name.parse::<DnsName>().ok().filter(|_| listed.is_empty()) else {
            return Ok(listed);
        };
        facts.may_talk()?;
        let found = block_on(probe::resolve(&Endpoint {
            host: Host::Name(name),
            port: 0,
        }))?
        .unwrap_or_default();
        Ok(found.iter().map(|address| (address.ip(), None)).collect())
    };
    Ok(Resolution {
        own: resolve(&facts.expected.name)?,
        localhost: resolve("localhost")?,
    })
}
