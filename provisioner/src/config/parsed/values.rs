//! The single values of a cluster file, and how each is read.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use joinwright_model::Invalid;
use joinwright_model::cni::{CniName, Encapsulation};
use joinwright_model::labels::{LabelKey, LabelValue, Taint, TaintEffect};
use joinwright_model::names::{ClusterName, DnsName, EtcdMode, NodeName, Role};
use joinwright_model::net::{Endpoint, EtcdUrl, Host, parse_address, parse_decimal, parse_subnet};
use joinwright_model::paths::HostPath;
use joinwright_model::ports::{FirewallMode, Traffic};
use joinwright_model::url::Url;
use joinwright_model::versions::{EtcdVersion, Version};

use crate::yaml::{Place, Problems, Read, Value, text_values};

pub const API_VERSION: &str = "joinwright/v1";

#[derive(Debug)]
pub struct ApiVersion;

#[derive(Debug)]
pub struct ImageRepository(pub String);

/// A name, wildcard name or address in a certificate.
#[derive(Debug)]
pub struct AltName(pub String);

#[derive(Debug)]
pub struct Mtu(pub u16);

#[derive(Debug)]
pub struct PortNumber(pub u16);

/// A subnet, or one address.
#[derive(Debug)]
pub struct Caller(pub IpNet);

#[derive(Debug)]
pub struct MemberName(pub String);

#[derive(Debug)]
pub struct Token(pub String);

#[derive(Debug)]
pub struct Validity(pub Duration);

#[derive(Debug)]
pub struct Interval(pub Duration);

#[derive(Debug)]
pub struct CheckInterval(pub Duration);

/// `None` turns them off.
#[derive(Debug)]
pub struct Metrics(pub Option<SocketAddr>);

#[derive(Debug)]
pub struct Keep(pub u16);

#[derive(Debug, Clone)]
pub enum TlsFile {
    /// Relative to the cluster file.
    Shipped(PathBuf),
    OnNodes(HostPath),
}

/// A label's value. Nothing after the colon is the empty value.
#[derive(Debug)]
pub struct Label(pub LabelValue);

const TEXT: [&str; 3] = ["string", "number", "boolean"];

text_values! {
    ApiVersion: api_version => {"const": API_VERSION};
    ClusterName: str::parse => {"type": TEXT, "maxLength": 63};
    NodeName: str::parse => {"type": TEXT, "maxLength": 63, "pattern": "^[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?$"};
    Version: str::parse => {"type": "string", "pattern": "^[vV]?[0-9]+\\.[0-9]+\\.[0-9]+$"};
    EtcdVersion: str::parse => {"type": ["string", "number"]};
    Role: str::parse => {"enum": Role::SPELLINGS};
    EtcdMode: str::parse => {"enum": EtcdMode::SPELLINGS};
    CniName: str::parse => {"enum": CniName::SPELLINGS};
    Encapsulation: str::parse => {"enum": Encapsulation::SPELLINGS};
    TaintEffect: str::parse => {"enum": TaintEffect::SPELLINGS};
    Taint: str::parse => {"type": "string"};
    LabelKey: str::parse => {"type": TEXT};
    LabelValue: str::parse => {"type": TEXT};
    Endpoint: str::parse => {"type": "string"};
    EtcdUrl: str::parse => {"type": "string", "pattern": "^https?://"};
    HostPath: str::parse => {"type": "string", "pattern": "^/"};
    IpAddr: parse_address => {"type": "string"};
    IpNet: parse_subnet => {"type": "string", "pattern": "/[0-9]+$"};
    ImageRepository: image_repository => {"type": "string"};
    AltName: alt_name => {"type": "string"};
    Mtu: mtu => {"type": "integer", "minimum": 576, "maximum": 65535};
    PortNumber: port_number => {"type": "integer", "minimum": 1024, "maximum": 29999};
    Caller: caller => {"type": "string"};
    Traffic: str::parse => {"type": ["string", "integer"]};
    FirewallMode: str::parse => {"enum": FirewallMode::SPELLINGS};
    MemberName: member_name => {"type": TEXT};
    Token: token => {"type": TEXT};
    Validity: validity => {"type": "string"};
    Interval: interval => {"type": "string"};
    CheckInterval: check_interval => {"type": ["string", "integer"]};
    Metrics: metrics => {"type": ["string", "integer", "boolean"]};
    Keep: keep => {"type": "integer", "minimum": 1, "maximum": 10000};
    Url: str::parse => {"type": "string", "pattern": "://"};
    TlsFile: tls_file => {"type": "string"};
}

impl Read for Label {
    fn read(value: &Rc<Value>, place: &Place, problems: &mut Problems) -> Option<Self> {
        let empty = value.is_null() && !value.text().is_some_and(|text| text.eq_ignore_ascii_case("null"));
        if empty {
            Some(Self(LabelValue::default()))
        } else {
            LabelValue::read(value, place, problems).map(Self)
        }
    }

    fn schema() -> serde_json::Value {
        serde_json::json!({"type": ["string", "number", "boolean", "null"]})
    }
}

fn api_version(text: &str) -> Result<ApiVersion, Invalid> {
    if text == API_VERSION {
        return Ok(ApiVersion);
    }
    let advice = format!("Write `{API_VERSION}`. A file in a later format needs a later joinwright.");
    Err(Invalid::new("this program does not read that format", advice))
}

fn image_repository(text: &str) -> Result<ImageRepository, Invalid> {
    let text = text.trim_end_matches('/');
    let (registry, path) = text.split_once('/').unwrap_or((text, "a"));
    let part_fits = |part: &str| {
        !part.is_empty()
            && part
                .bytes()
                .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-'))
    };
    if registry.parse::<Endpoint>().is_ok() && path.split('/').all(part_fits) {
        return Ok(ImageRepository(text.to_owned()));
    }
    let advice = "Write a registry and a lower-case path, with no scheme or tag, such as mirror.example:5000/k8s.";
    Err(Invalid::new("this is not an image repository", advice))
}

fn alt_name(text: &str) -> Result<AltName, Invalid> {
    match text.strip_prefix("*.") {
        Some(domain) => domain.parse().map(|domain: DnsName| AltName(format!("*.{domain}"))),
        None => text.parse().map(|host: Host| AltName(host.to_string())),
    }
}

fn mtu(text: &str) -> Result<Mtu, Invalid> {
    let mtu = parse_decimal(text).filter(|mtu| *mtu >= 576);
    mtu.map(Mtu)
        .ok_or_else(|| Invalid::new("this is not an MTU", "Use a number from 576 to 65535."))
}

/// Below this a service needs a privilege, and above it lie the node ports and the kernel's own.
fn port_number(text: &str) -> Result<PortNumber, Invalid> {
    let port = parse_decimal(text).filter(|port| (1024..30000).contains(port));
    port.map(PortNumber)
        .ok_or_else(|| Invalid::new("the agent cannot use this port", "Use a number from 1024 to 29999."))
}

fn caller(text: &str) -> Result<Caller, Invalid> {
    if text.contains('/') {
        parse_subnet(text)
    } else {
        parse_address(text).map(IpNet::from)
    }
    .map(Caller)
}

fn member_name(text: &str) -> Result<MemberName, Invalid> {
    // etcd reads the initial cluster as a URL query, which gives most punctuation a meaning.
    if !text.is_empty() && text.len() <= 253 && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        return Ok(MemberName(text.to_owned()));
    }
    Err(Invalid::new(
        "etcd cannot list a member of this name",
        "Use letters, digits, `.`, `_` and `-`.",
    ))
}

fn token(text: &str) -> Result<Token, Invalid> {
    check_environment_value(text).map(|()| Token(text.to_owned()))
}

/// What systemd accepts as a variable's value, and etcd then sees as set.
pub fn check_environment_value(text: &str) -> Result<(), Invalid> {
    let is_noncharacter = |c: char| matches!(u32::from(c), 0xfdd0..=0xfdef) || u32::from(c) & 0xfffe == 0xfffe;
    if text.is_empty() {
        Err(Invalid::new(
            "etcd takes an empty value as unset",
            "Give a value, or remove the key.",
        ))
    } else if let Some(bad) = text
        .chars()
        .find(|c| c.is_control() && !matches!(c, '\n' | '\t') || is_noncharacter(*c))
    {
        Err(Invalid::new(
            format!("systemd cannot pass {bad:?} to etcd"),
            "Remove that character.",
        ))
    } else if text.len() > 32 << 10 {
        Err(Invalid::new("the value is longer than 32 KiB", "Shorten it."))
    } else {
        Ok(())
    }
}

fn validity(text: &str) -> Result<Validity, Invalid> {
    const HOUR: u64 = 3600;
    let advice = "Write a time from 1h to 100y, such as 8760h, 365d or 10y. `m` means minutes.";
    match humantime::parse_duration(text) {
        Ok(time) if (HOUR..=HOUR * 24 * 36_525).contains(&time.as_secs()) => Ok(Validity(time)),
        Ok(_) => Err(Invalid::new("a certificate cannot usefully last this long", advice)),
        Err(_) => Err(Invalid::new("this is not a length of time", advice)),
    }
}

fn interval(text: &str) -> Result<Interval, Invalid> {
    let time = humantime::parse_duration(text)
        .ok()
        .filter(|time| (60..=30 * 24 * 3600).contains(&time.as_secs()));
    time.map(Interval)
        .ok_or_else(|| Invalid::new("this is not a time from 1m to 30d", "Write one such as 30m, 6h or 1d."))
}

fn check_interval(text: &str) -> Result<CheckInterval, Invalid> {
    let time = parse_decimal(text)
        .map(Duration::from_secs)
        .or_else(|| humantime::parse_duration(text).ok());
    time.filter(|time| (5..=3600).contains(&time.as_secs()))
        .map(CheckInterval)
        .ok_or_else(|| Invalid::new("this is not a time from 5s to 1h", "Write one such as 30s or 5m."))
}

fn metrics(text: &str) -> Result<Metrics, Invalid> {
    let advice = "Write a port, which is served on loopback; 0.0.0.0:PORT or [::]:PORT for every address; or false.";
    let (address, port) = match (text.to_ascii_lowercase().as_str(), text.rsplit_once(':')) {
        ("false" | "no" | "off", _) => return Ok(Metrics(None)),
        ("true" | "yes" | "on", _) => return Ok(Metrics(joinwright_model::plan::Agent::default().metrics)),
        (_, None) if text.bytes().all(|byte| byte.is_ascii_digit()) => (Ipv4Addr::LOCALHOST.into(), text),
        (_, None) => return Err(Invalid::new("this is not a port", advice)),
        (_, Some(("", port))) => (Ipv4Addr::UNSPECIFIED.into(), port),
        (_, Some(("localhost", port))) => (Ipv4Addr::LOCALHOST.into(), port),
        (_, Some((host, port))) => match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if address.is_loopback() || address.is_unspecified() => (address, port),
            _ => return Err(Invalid::new("not every host has this address", advice)),
        },
    };
    Ok(Metrics(Some(SocketAddr::new(address, port_number(port)?.0))))
}

fn keep(text: &str) -> Result<Keep, Invalid> {
    let number = parse_decimal(text).filter(|number| (1..=10_000).contains(number));
    number
        .map(Keep)
        .ok_or_else(|| Invalid::new("this is not a number from 1 to 10000", "Write one such as 7."))
}

fn tls_file(text: &str) -> Result<TlsFile, Invalid> {
    match text {
        _ if text.starts_with('/') => text.parse().map(TlsFile::OnNodes),
        _ if text.is_empty() || text.contains(char::is_control) => {
            Err(Invalid::new("this is not a path", "Name a file."))
        }
        _ => Ok(TlsFile::Shipped(text.into())),
    }
}
