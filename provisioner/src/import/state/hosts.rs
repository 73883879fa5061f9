//! Which host a file means, when one names it, another gives its address, and a third lies in its folder.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use joinwright_model::report::Status::Fail;
use joinwright_model::text_file::{Located, Place};
use serde_yaml::Value as Yaml;

use super::candidates::Claims;
use crate::import::Source;
use crate::import::findings::{DISAGREEMENT, Findings};

/// Keys of a host's claims that become its `roles`.
pub const CONTROL_PLANE: &str = "control-plane";
pub const WORKER: &str = "worker";
pub const ETCD: &str = "etcd-member";

#[derive(Debug, Default)]
pub struct Host {
    pub claims: Claims,
    /// Where it was first met.
    pub place: Place,
    /// The cluster has a Node for it.
    pub is_registered: bool,
    /// The keys whose hints are no more than guesses, each with its ground.
    pub guesses: Vec<(&'static str, &'static str)>,
}

#[derive(Default)]
pub struct Hosts {
    pub all: Vec<Host>,
    by_name: HashMap<String, usize>,
    /// By the first label of a name with dots.
    by_short_name: HashMap<String, usize>,
    by_address: HashMap<IpAddr, usize>,
    by_folder: HashMap<String, usize>,
    /// From the hosts files.
    addresses: BTreeMap<(String, bool), (IpAddr, Place)>,
    host_names: HashMap<String, Located>,
}

impl Hosts {
    pub fn read_names(&mut self, source: &Source, findings: &mut Findings) {
        for (place, line) in source.file.statements() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            let address = words.next().and_then(|it| it.parse().ok());
            let Some(address) = address.filter(|it| joinwright_model::net::unusable_because(*it).is_none()) else {
                continue;
            };
            for name in words.map(str::to_lowercase).filter(|name| !name.starts_with("ip6-")) {
                let (first, at) = self
                    .addresses
                    .entry((name.clone(), address.is_ipv6()))
                    .or_insert((address, place.clone()));
                // Within one file, a name may have several.
                if *first != address && at.path != place.path {
                    findings.add(
                        DISAGREEMENT,
                        Fail,
                        &place,
                        format!("{name} is {address}, and {at} has {first}"),
                    );
                }
            }
        }
    }

    pub fn read_host_name(&mut self, source: &Source) {
        let name = source.file.statements().next().map(|(place, text)| Located {
            text: text.to_owned(),
            place,
        });
        self.host_names.extend(name.map(|name| (source.folder.clone(), name)));
    }

    fn resolve(&self, name: &str) -> Option<&(IpAddr, Place)> {
        [false, true]
            .iter()
            .find_map(|is_ipv6| self.addresses.get(&(name.to_lowercase(), *is_ipv6)))
    }

    /// By a name or an address.
    pub fn find(&self, word: &str) -> Option<usize> {
        if let Ok(address) = word.parse() {
            return self.by_address.get(&address).copied();
        }
        let name = word.to_lowercase();
        let by_short = match name.split_once('.') {
            Some((short, _)) => self.by_name.get(short),
            None => self.by_short_name.get(&name),
        };
        self.by_name
            .get(&name)
            .or(by_short)
            .or_else(|| self.by_address.get(&self.resolve(&name)?.0))
            .copied()
    }

    pub fn add(&mut self, place: &Place) -> usize {
        self.all.push(Host {
            place: place.clone(),
            ..Host::default()
        });
        self.all.len() - 1
    }

    /// The host that any of these names and addresses means, or else a new one. Each is a hint of it.
    pub fn meet(&mut self, words: &[&str], place: &Place) -> usize {
        let index = words
            .iter()
            .find_map(|word| self.find(word))
            .unwrap_or_else(|| self.add(place));
        words.iter().for_each(|word| self.call(index, word, place));
        index
    }

    pub fn call(&mut self, index: usize, word: &str, place: &Place) {
        let (address, name) = match word.parse::<IpAddr>() {
            Ok(address) => {
                let listed = || {
                    self.addresses
                        .iter()
                        .filter(|(_, it)| it.0 == address)
                        .map(|((name, _), _)| name.clone())
                };
                let is_nameless = self.all[index].claims.first("name").is_none();
                (
                    Some((address, place.clone())),
                    is_nameless.then(|| listed().min_by_key(String::len)).flatten(),
                )
            }
            Err(_) => (self.resolve(word).cloned(), Some(word.to_lowercase())),
        };
        let claims = &mut self.all[index].claims;
        if let Some((address, place)) = address {
            self.by_address.entry(address).or_insert(index);
            if claims.first("address").is_none() {
                claims.hint("address", address.to_string(), &place);
            }
        }
        if let Some(name) = name {
            if claims.first("name").is_none() {
                claims.hint("name", name.clone(), place);
            }
            if let Some((short, _)) = name.split_once('.') {
                self.by_short_name.entry(short.to_owned()).or_insert(index);
            }
            self.by_name.entry(name).or_insert(index);
        }
    }

    /// The address at which the other nodes reach it. With a second family's, it is the first that files must agree on.
    pub fn place_at(&mut self, index: usize, addresses: &[&str], place: &Place) {
        for (address, key) in addresses.iter().zip(["address", "second-address"]) {
            if let Ok(parsed) = address.parse::<IpAddr>() {
                self.by_address.entry(parsed).or_insert(index);
            }
            let usual = address
                .parse::<IpAddr>()
                .map_or((*address).to_owned(), |it| it.to_string());
            self.say(index, key, usual, place);
        }
    }

    pub fn say(&mut self, index: usize, key: &str, value: impl Into<Yaml>, place: &Place) {
        self.all[index].claims.say(key, value, place);
    }

    pub fn hint(&mut self, index: usize, key: &str, value: impl Into<Yaml>, place: &Place) {
        self.all[index].claims.hint(key, value, place);
    }

    /// The host that a file comes from, by its folder and by what the file itself calls it. `None` if nothing says.
    pub fn of(&mut self, source: &Source, words: &[&str], place: &Place) -> Option<usize> {
        let host_name = self.host_names.get(&source.folder).cloned();
        let is_hosts_folder = source.on_host.is_some() || host_name.is_some();
        let folder = source
            .folder
            .rsplit('/')
            .next()
            .filter(|it| is_hosts_folder && !["", ".", ".."].contains(it));
        // The folder's name is the last resort.
        let own: Vec<_> = host_name
            .iter()
            .map(|it| it.text.as_str())
            .chain(words.iter().copied())
            .collect();
        let known = self.by_folder.get(&source.folder).copied().filter(|_| is_hosts_folder);
        let index = known.or_else(|| own.iter().copied().chain(folder).find_map(|word| self.find(word)));
        let index = index.or_else(|| (!own.is_empty() || folder.is_some()).then(|| self.add(place)))?;
        if let Some(name) = &host_name {
            self.call(index, &name.text, &name.place);
        }
        words.iter().for_each(|word| self.call(index, word, place));
        if let Some(folder) = folder.filter(|_| self.all[index].claims.first("name").is_none()) {
            self.all[index].guesses.push(("name", "after its folder"));
            self.call(index, folder, &Place::whole(&source.folder));
        }
        if is_hosts_folder {
            self.by_folder.insert(source.folder.clone(), index);
        }
        Some(index)
    }

    pub fn label(&self, index: usize) -> String {
        let claims = &self.all[index].claims;
        let shown = claims
            .first("name")
            .or(claims.first("address"))
            .and_then(|claim| claim.value.as_str());
        shown.unwrap_or("a host").to_owned()
    }
}
