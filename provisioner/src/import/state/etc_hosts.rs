//! Resolves host names and addresses with the imported copies of `/etc/hosts`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use joinwright_model::net::describe_unusable_address;
use joinwright_model::report::Status::Fail;
use joinwright_model::text_file::{FileLocation, TextFile};

use crate::import::findings::{DISAGREEMENT, Findings};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum IpFamily {
    V4,
    V6,
}

/// A name's address, and the line that gives it.
#[derive(Clone)]
pub struct ResolvedAddress {
    pub address: IpAddr,
    pub location: FileLocation,
}

/// The entries of all imported copies of `/etc/hosts`.
#[derive(Default)]
pub struct EtcHosts {
    /// The first address of each family that was found for each name. Names are in lower case.
    addresses: BTreeMap<(String, IpFamily), ResolvedAddress>,
}

impl EtcHosts {
    /// Adds the entries of one file, except those for addresses that no node can have, such as loopback.
    pub fn read(&mut self, file: &TextFile, findings: &mut Findings) {
        for (location, line) in file.content_lines() {
            let without_comment = line.split('#').next().unwrap_or_default();
            let mut words = without_comment.split_whitespace();
            let Ok(address) = words.next().unwrap_or_default().parse() else {
                continue;
            };
            if describe_unusable_address(address).is_some() {
                continue;
            }

            for name in words.map(str::to_lowercase) {
                // Names such as `ip6-localnet` are in every Debian hosts file, and name no host.
                if !name.starts_with("ip6-") {
                    self.add(&name, address, &location, findings);
                }
            }
        }
    }

    /// Adds one name, and reports a disagreement if another file gave it a different address.
    fn add(&mut self, name: &str, address: IpAddr, location: &FileLocation, findings: &mut Findings) {
        let family = if address.is_ipv6() { IpFamily::V6 } else { IpFamily::V4 };
        let first = self
            .addresses
            .entry((name.to_owned(), family))
            .or_insert(ResolvedAddress {
                address,
                location: location.clone(),
            });

        // Within one file, a name may have several addresses.
        if first.address != address && first.location.path != location.path {
            let message = format!("{name} is {address} here, but {} has {}", first.location, first.address);
            findings.add(DISAGREEMENT, Fail, location, message);
        }
    }

    /// Returns the IPv4 address of `name`, or else its IPv6 address.
    pub fn resolve(&self, name: &str) -> Option<&ResolvedAddress> {
        let address_in = |family| self.addresses.get(&(name.to_lowercase(), family));
        address_in(IpFamily::V4).or_else(|| address_in(IpFamily::V6))
    }

    /// Returns the shortest name that has `address`.
    pub fn shortest_name_of(&self, address: IpAddr) -> Option<String> {
        self.addresses
            .iter()
            .filter(|(_, resolved)| resolved.address == address)
            .map(|((name, _), _)| name.clone())
            .min_by_key(String::len)
    }
}
