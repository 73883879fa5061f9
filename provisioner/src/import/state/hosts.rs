//! The hosts that the input files describe.
//!
//! One file may refer to a host by name, another by address, and a third only by being in that host's folder. `Hosts`
//! matches all of these to one `Host`. Here an *alias* is any name or IP address of a host.
//!
//! A *host folder* is a copy of one host's files, such as `cp1` in `cp1/etc/etcd/etcd.conf`.
//!
//! A value that is recorded as a *fallback* is used only if no input file gives a definite one.

use std::collections::HashMap;
use std::net::IpAddr;

use joinwright_model::text_file::{FileLocation, LocatedText};
use serde_yaml::Value as Yaml;

use super::candidates::Candidates;
use super::etc_hosts::EtcHosts;
use super::keys::SECOND_ADDRESS;
use crate::import::findings::Findings;
use crate::import::input::InputFile;

/// A host's position in `Hosts::all`.
pub type HostIndex = usize;

/// A host, which becomes a node of the cluster file if it has a role.
#[derive(Debug, Default)]
pub struct Host {
    /// The values that the files give for the node's keys in the cluster file, such as `name` and `address`.
    pub values: Candidates,
    /// Where the host was first mentioned.
    pub location: FileLocation,
    /// Whether a Node object for the host was imported.
    pub has_node_object: bool,
    pub guesses: Vec<Guess>,
}

/// Marks the fallback value of a host's key as a guess. If that value is used, the user is asked to check it.
#[derive(Debug)]
pub struct Guess {
    pub key: &'static str,
    /// Where the value came from. It becomes the value's comment in the cluster file.
    pub explanation: &'static str,
}

impl Host {
    /// Returns the host's name or, if it has none yet, its address.
    pub fn name_or_address(&self) -> Option<&str> {
        let candidate = self
            .values
            .first_preferring_definite("name")
            .or(self.values.first_preferring_definite("address"))?;
        candidate.value.as_str()
    }
}

/// All hosts, with indexes to find them by.
#[derive(Default)]
pub struct Hosts {
    pub all: Vec<Host>,
    by_name: HashMap<String, HostIndex>,
    /// The hosts whose names have dots, by the part before the first dot.
    by_short_name: HashMap<String, HostIndex>,
    by_address: HashMap<IpAddr, HostIndex>,
    /// The host that each folder of files was copied from.
    by_folder: HashMap<String, HostIndex>,
    etc_hosts: EtcHosts,
    /// The name in each imported `hostname` file, by its folder.
    hostname_by_folder: HashMap<String, LocatedText>,
}

impl Hosts {
    /// Reads a copy of `/etc/hosts`. This adds no host: it only links names to addresses.
    pub fn read_etc_hosts(&mut self, input: &InputFile, findings: &mut Findings) {
        self.etc_hosts.read(&input.file, findings);
    }

    /// Reads a copy of `/etc/hostname`, which names the host that the other files in its folder come from.
    pub fn read_hostname_file(&mut self, input: &InputFile) {
        if let Some((location, name)) = input.file.content_lines().next() {
            let text = name.to_owned();
            self.hostname_by_folder
                .insert(input.folder.clone(), LocatedText { text, location });
        }
    }

    /// Finds a host by an address or a name. `cp1` and `cp1.example` match each other.
    pub fn find(&self, alias: &str) -> Option<HostIndex> {
        if let Ok(address) = alias.parse() {
            return self.by_address.get(&address).copied();
        }

        let name = alias.to_lowercase();
        let with_or_without_domain = match name.split_once('.') {
            Some((short_name, _)) => self.by_name.get(short_name),
            None => self.by_short_name.get(&name),
        };
        if let Some(&index) = self.by_name.get(&name).or(with_or_without_domain) {
            return Some(index);
        }

        let resolved = self.etc_hosts.resolve(&name)?;
        self.by_address.get(&resolved.address).copied()
    }

    /// Adds a host about which nothing is known yet.
    pub fn add(&mut self, location: &FileLocation) -> HostIndex {
        self.all.push(Host {
            location: location.clone(),
            ..Host::default()
        });
        self.all.len() - 1
    }

    /// Returns the host with this name or address, and adds it if there is none.
    pub fn find_or_add(&mut self, alias: &str, location: &FileLocation) -> HostIndex {
        let index = self.find(alias).unwrap_or_else(|| self.add(location));
        self.add_alias(index, alias, location);
        index
    }

    /// Returns the host that a file comes from, and adds it if it is new. Returns `None` if nothing identifies it.
    ///
    /// `aliases` are the names and addresses that the file gives for its own host. The host is looked up by the
    /// following, in order:
    ///
    /// 1. the `hostname` file in the same folder
    /// 2. `aliases`
    /// 3. the name of the folder with the host's files
    pub fn find_or_add_for_file(
        &mut self,
        input: &InputFile,
        aliases: &[&str],
        location: &FileLocation,
    ) -> Option<HostIndex> {
        let hostname = self.hostname_by_folder.get(&input.folder).cloned();
        let is_in_host_folder = input.path_on_host.is_some() || hostname.is_some();
        let folder_name = if is_in_host_folder {
            last_component(&input.folder)
        } else {
            None
        };

        let mut identifiers = Vec::new();
        if let Some(hostname) = &hostname {
            identifiers.push(hostname.text.as_str());
        }
        identifiers.extend(aliases);
        identifiers.extend(folder_name);

        let index = if is_in_host_folder && let Some(&index) = self.by_folder.get(&input.folder) {
            index
        } else if let Some(index) = identifiers.iter().find_map(|identifier| self.find(identifier)) {
            index
        } else if identifiers.is_empty() {
            return None;
        } else {
            self.add(location)
        };

        if let Some(hostname) = &hostname {
            self.add_alias(index, &hostname.text, &hostname.location);
        }
        for alias in aliases {
            self.add_alias(index, alias, location);
        }
        if let Some(folder_name) = folder_name
            && !self.all[index].values.contains("name")
        {
            self.all[index].guesses.push(Guess {
                key: "name",
                explanation: "assumed from the name of the folder with this host's files",
            });
            self.add_alias(index, folder_name, &FileLocation::whole_file(&input.folder));
        }
        if is_in_host_folder {
            self.by_folder.insert(input.folder.clone(), index);
        }
        Some(index)
    }

    /// Records a name or address by which a file refers to a host, and the matching address or name in `/etc/hosts`.
    ///
    /// `find` then knows the host by them. The host's first name and first address also become fallback values.
    pub fn add_alias(&mut self, index: HostIndex, alias: &str, location: &FileLocation) {
        if let Ok(address) = alias.parse() {
            self.add_address_alias(index, address, location);
            if !self.all[index].values.contains("name")
                && let Some(name) = self.etc_hosts.shortest_name_of(address)
            {
                self.add_name_alias(index, name, location);
            }
        } else {
            if let Some(resolved) = self.etc_hosts.resolve(alias).cloned() {
                self.add_address_alias(index, resolved.address, &resolved.location);
            }
            self.add_name_alias(index, alias.to_lowercase(), location);
        }
    }

    fn add_address_alias(&mut self, index: HostIndex, address: IpAddr, location: &FileLocation) {
        if !self.all[index].values.contains("address") {
            self.add_fallback(index, "address", address.to_string(), location);
        }
        self.by_address.entry(address).or_insert(index);
    }

    fn add_name_alias(&mut self, index: HostIndex, name: String, location: &FileLocation) {
        if !self.all[index].values.contains("name") {
            self.add_fallback(index, "name", name.clone(), location);
        }
        if let Some((short_name, _)) = name.split_once('.') {
            self.by_short_name.entry(short_name.to_owned()).or_insert(index);
        }
        self.by_name.entry(name).or_insert(index);
    }

    /// Records the address at which the other nodes reach a host, or both addresses of a dual-stack host.
    ///
    /// The second address has a key of its own, so that a file with only the first does not count as disagreeing.
    pub fn add_node_addresses(&mut self, index: HostIndex, addresses: &[&str], location: &FileLocation) {
        for (&text, key) in addresses.iter().zip(["address", SECOND_ADDRESS]) {
            if let Ok(address) = text.parse::<IpAddr>() {
                self.by_address.entry(address).or_insert(index);
                self.add_value(index, key, address.to_string(), location);
            } else {
                self.add_value(index, key, text, location);
            }
        }
    }

    /// Records the value that the file at `location` gives for one of a host's keys.
    pub fn add_value(&mut self, index: HostIndex, dotted_key: &str, value: impl Into<Yaml>, location: &FileLocation) {
        self.all[index].values.add(dotted_key, value, location);
    }

    /// Records a value that is used only if `add_value` gives none for the key.
    pub fn add_fallback(
        &mut self,
        index: HostIndex,
        dotted_key: &str,
        value: impl Into<Yaml>,
        location: &FileLocation,
    ) {
        self.all[index].values.add_fallback(dotted_key, value, location);
    }

    /// Returns what a message calls the host.
    pub fn display_name(&self, index: HostIndex) -> &str {
        self.all[index].name_or_address().unwrap_or("a host")
    }
}

/// Returns the last component of a folder's path, unless it is empty, `.` or `..`.
fn last_component(folder: &str) -> Option<&str> {
    folder.rsplit('/').next().filter(|name| !["", ".", ".."].contains(name))
}
