//! IP addresses, subnets and endpoints.

/// Strict parsers for IP addresses, subnets and decimal numbers.
mod address;
/// A host with a port, and etcd's URLs.
mod endpoint;
/// IP families, and values that a dual-stack cluster has once for each family.
mod family;

pub use address::{describe_unusable_address, parse_address, parse_decimal, parse_subnet, subnets_overlap};
pub use endpoint::{Endpoint, EtcdUrl, Host};
pub use family::{Family, HasFamily, PerFamily};
