//! Finds the host's addresses in a pool's subnets.

use std::net::IpAddr;

use anyhow::{Result, bail};
use joinwright_model::net::PerFamily;
use joinwright_model::pool::PoolIdentity;

use super::describe_host_addresses;
use crate::host::network::cni_links::is_cni_link;
use crate::host::network::links::{InterfaceAddress, Links};

/// Returns one address for each subnet. Of several, it takes the first that the kernel lists, which for IPv4 is the
/// interface's primary address.
pub fn find_in_pool(pool: &PoolIdentity, links: &Links) -> Result<PerFamily<IpAddr>> {
    let mut addresses = Vec::new();
    for subnet in pool.subnets.iter() {
        let is_suitable = |candidate: &&InterfaceAddress| {
            let is_usable = candidate.is_up && !candidate.is_duplicate && !candidate.is_temporary;
            is_usable && subnet.contains(&candidate.net.addr()) && !is_cni_link(&candidate.interface)
        };
        let Some(found) = links.addresses.iter().find(is_suitable) else {
            bail!(
                "this host has no address in {subnet}, the subnet of the pool {}: it has {}",
                pool.name,
                describe_host_addresses(links)
            );
        };
        addresses.push(found.net.addr());
    }
    Ok(addresses.try_into()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::links;

    #[test]
    fn an_address_that_will_not_last_is_passed_over() {
        let pool = serde_json::json!({"name": "web", "subnets": ["2001:db8::/64", "192.0.2.0/24"]});
        let pool: PoolIdentity = serde_json::from_value(pool).unwrap();
        let mut host = links(
            &[
                "eth1 198.51.100.5/24",
                "eth0 192.0.2.5/24",
                "eth0 192.0.2.6/24",
                "eth0 2001:db8::abcd/64",
                "eth0 2001:db8::5/64",
            ],
            &[],
        );
        host.addresses[3].is_temporary = true;
        assert_eq!(find_in_pool(&pool, &host).unwrap().to_string(), "2001:db8::5,192.0.2.5");

        host.addresses.pop();
        let error = find_in_pool(&pool, &host).unwrap_err().to_string();
        assert!(
            error.starts_with("this host has no address in 2001:db8::/64"),
            "{error}"
        );
    }
}
