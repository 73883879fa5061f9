//! The `agent` section of the cluster file, which configures joinwright-agent on each host.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use joinwright_model::net::parse_decimal;
use joinwright_model::url::Url;
use joinwright_model::{InvalidValue, plan};

use crate::yaml::{Field, List, Map, Required, Text, impl_scalars, parse_bool, sections};

sections! {
    /// The `agent` section.
    Agent {
        /// The TCP port on which the agents connect to each other. Default: 10290.
        "port" port: Field<AgentPort>,
        /// The time between two runs of the checks by the agent's service. Default: 60s.
        "interval" interval: Field<CheckInterval>,
        /// Where the agent's service serves /metrics and /healthz: a port on loopback, 0.0.0.0:PORT, [::]:PORT, or
        /// false. Default: 10291.
        "metrics" metrics: Field<MetricsAddress>,
        /// Checks whose findings you accept: a map from the check's id to the reason.
        "waive" waive: Field<Map<Text>>,
        /// Where Ansible and cloud-init download the agent's binary: one source, or one for each architecture.
        "source" source: Field<List<AgentSource>>,
    }

    /// An item of `agent.source`.
    AgentSource {
        /// The URL of the binary itself, such as a release's joinwright-agent-VERSION-linux-x86_64.
        "url" url: Required<Url>,
        /// The binary's SHA-256, in hex.
        "sha256" sha256: Required<Sha256>,
        /// The hosts' architecture, such as x86_64 or aarch64. Default: every architecture that has no other source.
        "arch" arch: Field<Architecture>,
    }
}

/// A port on which the agent can listen.
#[derive(Debug)]
pub struct AgentPort(pub u16);

/// A duration from five seconds to one hour.
#[derive(Debug)]
pub struct CheckInterval(pub Duration);

/// The address on which to serve metrics, or `None` to serve none.
#[derive(Debug)]
pub struct MetricsAddress(pub Option<SocketAddr>);

/// A SHA-256 digest, in lower-case hex.
#[derive(Debug)]
pub struct Sha256(pub String);

/// A CPU architecture, as `uname -m` prints it.
#[derive(Debug)]
pub struct Architecture(pub &'static str);

/// Each accepted spelling of an architecture, with the name that `uname -m` prints.
const ARCHITECTURES: [(&str, &str); 7] = [
    ("x86_64", "x86_64"),
    ("amd64", "x86_64"),
    ("aarch64", "aarch64"),
    ("arm64", "aarch64"),
    ("ppc64le", "ppc64le"),
    ("s390x", "s390x"),
    ("riscv64", "riscv64"),
];

impl_scalars! {
    AgentPort: parse_agent_port => {"type": "integer", "minimum": 1024, "maximum": 29999};
    CheckInterval: parse_check_interval => {"type": ["string", "integer"]};
    MetricsAddress: parse_metrics_address => {"type": ["string", "integer", "boolean"]};
    Sha256: parse_sha256 => {"type": "string", "pattern": "^(sha256:)?[0-9A-Fa-f]{64}$"};
    Architecture: parse_architecture => {"enum": ARCHITECTURES.map(|(spelling, _)| spelling)};
}

fn parse_agent_port(text: &str) -> Result<AgentPort, InvalidValue> {
    // Lower ports are privileged. Higher ports are NodePorts, or the kernel's ephemeral ports.
    match parse_decimal(text) {
        Some(port @ 1024..=29999) => Ok(AgentPort(port)),
        _ => Err(InvalidValue::new(
            "the agent cannot use this port",
            "Use a number from 1024 to 29999.",
        )),
    }
}

/// Parses a duration, or a number of seconds without a unit.
fn parse_check_interval(text: &str) -> Result<CheckInterval, InvalidValue> {
    let duration = match parse_decimal(text) {
        Some(seconds) => Some(Duration::from_secs(seconds)),
        None => humantime::parse_duration(text).ok(),
    };
    match duration {
        Some(duration) if (5..=3600).contains(&duration.as_secs()) => Ok(CheckInterval(duration)),
        _ => Err(InvalidValue::new(
            "this is not a duration from 5s to 1h",
            "Write one such as 30s or 5m.",
        )),
    }
}

const METRICS_ADVICE: &str =
    "Write a port to listen on loopback, 0.0.0.0:PORT or [::]:PORT to listen on every address, or false.";

/// Parses a boolean, `PORT` or `HOST:PORT`.
fn parse_metrics_address(text: &str) -> Result<MetricsAddress, InvalidValue> {
    match parse_bool(text) {
        Some(false) => return Ok(MetricsAddress(None)),
        Some(true) => return Ok(MetricsAddress(plan::Agent::default().metrics)),
        None => {}
    }

    let (host, port) = match text.rsplit_once(':') {
        Some(host_and_port) => host_and_port,
        None if text.bytes().all(|byte| byte.is_ascii_digit()) => ("localhost", text),
        None => return Err(InvalidValue::new("this is not a port", METRICS_ADVICE)),
    };
    let address = SocketAddr::new(parse_metrics_host(host)?, parse_agent_port(port)?.0);
    Ok(MetricsAddress(Some(address)))
}

/// Parses a loopback or unspecified address. The setting applies to every host, so no other address can work.
fn parse_metrics_host(host: &str) -> Result<IpAddr, InvalidValue> {
    match host {
        "" => Ok(Ipv4Addr::UNSPECIFIED.into()),
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if address.is_loopback() || address.is_unspecified() => Ok(address),
            _ => Err(InvalidValue::new("not every host has this address", METRICS_ADVICE)),
        },
    }
}

fn parse_sha256(text: &str) -> Result<Sha256, InvalidValue> {
    let digits = text.strip_prefix("sha256:").unwrap_or(text);
    if digits.len() != 64 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(InvalidValue::new(
            "this is not a SHA-256",
            "Write the 64 hex digits that `sha256sum` prints.",
        ));
    }
    Ok(Sha256(digits.to_ascii_lowercase()))
}

fn parse_architecture(text: &str) -> Result<Architecture, InvalidValue> {
    for (spelling, uname_name) in ARCHITECTURES {
        if spelling.eq_ignore_ascii_case(text) {
            return Ok(Architecture(uname_name));
        }
    }
    let spellings = ARCHITECTURES.map(|(spelling, _)| spelling);
    Err(InvalidValue::unknown("architecture", text, &spellings))
}
