//! Strict parsers for IP addresses, subnets and decimal numbers, and simple tests on addresses and subnets.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::family::HasFamily;
use crate::names::is_dotted_number;
use crate::{InvalidValue, join};

/// Parses an IP address. Spellings that different programs interpret differently are rejected.
pub fn parse_address(text: &str) -> Result<IpAddr, InvalidValue> {
    let Ok(address) = text.parse::<IpAddr>() else {
        return Err(explain_bad_address(text));
    };
    if address.to_canonical() != address {
        return Err(InvalidValue::new(
            "this is an IPv4 address written as IPv6",
            format!("Write {}.", address.to_canonical()),
        ));
    }
    Ok(address)
}

/// Returns the error for text that is not an IP address, suggesting the address that was probably meant.
fn explain_bad_address(text: &str) -> InvalidValue {
    if let Some((address, _)) = text.split_once('/')
        && address.parse::<IpAddr>().is_ok()
    {
        return InvalidValue::new("this is an address with a prefix length", format!("Write {address}."));
    }

    // Four valid octets can only have been rejected for a leading zero.
    let octets: Option<Vec<u8>> = text.split('.').map(|octet| octet.parse().ok()).collect();
    if let Some(octets) = octets
        && octets.len() == 4
        && is_dotted_number(text)
    {
        return InvalidValue::new(
            "a leading zero is ambiguous: some programs read it as octal",
            format!("If you mean {}, write that.", join(octets, ".")),
        );
    }

    InvalidValue::new(
        "this is not an IP address",
        "Write one such as 198.51.100.11 or 2001:db8::11.",
    )
}

/// Parses a subnet in CIDR notation. The address must be the first one in the subnet.
pub fn parse_subnet(text: &str) -> Result<IpNet, InvalidValue> {
    let advice = "Write a subnet such as 10.244.0.0/16 or fd00:10:244::/56.";
    let Some((address, prefix_length)) = text.split_once('/') else {
        return Err(InvalidValue::new("the prefix length is missing", advice));
    };

    let address = parse_address(address)?;
    let Some(subnet) = parse_decimal(prefix_length).and_then(|length| IpNet::new(address, length).ok()) else {
        let problem = format!("`{prefix_length}` is not a prefix length for {}", address.family());
        return Err(InvalidValue::new(problem, advice));
    };

    if subnet.trunc() != subnet {
        let advice = format!("If you mean {}, write that.", subnet.trunc());
        return Err(InvalidValue::new("the address is not the first of its subnet", advice));
    }
    Ok(subnet)
}

/// Parses a number that is written with digits only, without a `+` or a leading zero.
pub fn parse_decimal<T: FromStr + ToString>(text: &str) -> Option<T> {
    text.parse().ok().filter(|number: &T| number.to_string() == text)
}

/// Returns why an address cannot be a node's address, as in "a loopback address", or `None` for an ordinary address.
pub fn describe_unusable_address(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_loopback() => Some("a loopback address"),
        _ if address.is_unspecified() => Some("the unspecified address"),
        _ if address.is_multicast() => Some("a multicast address"),
        IpAddr::V4(v4) if v4.is_broadcast() => Some("the broadcast address"),
        IpAddr::V4(v4) if v4.is_link_local() => Some("a link-local address"),
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Some("a link-local address"),
        _ => None,
    }
}

/// Whether two subnets have any address in common.
pub fn subnets_overlap(first: IpNet, second: IpNet) -> bool {
    first.contains(&second) || second.contains(&first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_for_a_bad_address_suggests_the_likely_one() {
        let advice = |text| parse_address(text).unwrap_err().advice;
        assert_eq!(advice("10.0.0.02"), "If you mean 10.0.0.2, write that.");
        assert_eq!(advice("::ffff:10.0.0.2"), "Write 10.0.0.2.");
        assert_eq!(advice("10.0.0.2/24"), "Write 10.0.0.2.");
    }

    #[test]
    fn the_error_for_a_bad_subnet_names_the_mistake() {
        let error = |text| parse_subnet(text).unwrap_err();
        assert_eq!(error("10.244.1.0/16").advice, "If you mean 10.244.0.0/16, write that.");
        assert!(error("010.0.0.0/8").problem.contains("octal"));
        assert!(error("10.0.0.0/33").problem.contains("prefix length"));
    }
}
