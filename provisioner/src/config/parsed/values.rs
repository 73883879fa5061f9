//! Scalar types that several sections of the cluster file use, and the `FromYaml` implementations for the scalar types
//! of `joinwright_model`.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use joinwright_model::InvalidValue;
use joinwright_model::cni::{CniName, Encapsulation};
use joinwright_model::labels::{LabelKey, LabelValue, Taint, TaintEffect};
use joinwright_model::names::{ClusterName, EtcdMode, NodeName, Role};
use joinwright_model::net::{Endpoint, EtcdUrl, parse_address, parse_subnet};
use joinwright_model::paths::HostPath;
use joinwright_model::ports::{FirewallMode, Traffic};
use joinwright_model::url::Url;
use joinwright_model::versions::{EtcdVersion, Version};

use crate::yaml::impl_scalars;

/// The JSON Schema types of a value that joinwright reads as text. Numbers and booleans are included, because an editor
/// that applies the schema reads `007` as a number and `no` as a boolean.
pub const JSON_SCALAR_TYPES: [&str; 3] = ["string", "number", "boolean"];

impl_scalars! {
    ClusterName: str::parse => {"type": JSON_SCALAR_TYPES, "maxLength": 63};
    NodeName: str::parse => {
        "type": JSON_SCALAR_TYPES,
        "maxLength": 63,
        "pattern": "^[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?$",
    };
    Role: str::parse => {"enum": Role::SPELLINGS};
    Version: str::parse => {"type": "string", "pattern": "^[vV]?[0-9]+\\.[0-9]+\\.[0-9]+$"};

    EtcdMode: str::parse => {"enum": EtcdMode::SPELLINGS};
    EtcdUrl: str::parse => {"type": "string", "pattern": "^https?://"};
    EtcdVersion: str::parse => {"type": ["string", "number"]};

    LabelKey: str::parse => {"type": JSON_SCALAR_TYPES};
    LabelValue: str::parse => {"type": JSON_SCALAR_TYPES};
    Taint: str::parse => {"type": "string"};
    TaintEffect: str::parse => {"enum": TaintEffect::SPELLINGS};

    CniName: str::parse => {"enum": CniName::SPELLINGS};
    Encapsulation: str::parse => {"enum": Encapsulation::SPELLINGS};
    Endpoint: str::parse => {"type": "string"};
    FirewallMode: str::parse => {"enum": FirewallMode::SPELLINGS};
    IpAddr: parse_address => {"type": "string"};
    IpNet: parse_subnet => {"type": "string", "pattern": "/[0-9]+$"};
    Traffic: str::parse => {"type": ["string", "integer"]};

    HostPath: str::parse => {"type": "string", "pattern": "^/"};
    Interval: parse_interval => {"type": "string"};
    Url: str::parse => {"type": "string", "pattern": "://"};
}

/// A duration from one minute to 30 days.
#[derive(Debug)]
pub struct Interval(pub Duration);

pub(super) fn parse_interval(text: &str) -> Result<Interval, InvalidValue> {
    match humantime::parse_duration(text) {
        Ok(duration) if (60..=30 * 24 * 3600).contains(&duration.as_secs()) => Ok(Interval(duration)),
        _ => Err(InvalidValue::new(
            "this is not a duration from 1m to 30d",
            "Write one such as 30m, 6h or 1d.",
        )),
    }
}
