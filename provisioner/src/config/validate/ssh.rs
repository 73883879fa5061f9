//! `ssh`, at the top and in a node.

use joinwright_model::Invalid;
use joinwright_model::net::{Endpoint, Host, parse_decimal};

use crate::yaml::{Field, Problems, section, text_values};

section! {
    Typed {
        /// In a node: the name or address to connect to. Default: the node's address.
        "host" host: Field<SshHost>,
        /// The user to log in as, who must be root or may use sudo.
        "user" user: Field<User>,
        /// Default: 22.
        "port" port: Field<Port>,
        /// The private key, relative to the cluster file.
        "keyFile" key_file: Field<KeyFile>,
        /// [USER@]HOST[:PORT] of a host to go through, or none.
        "jumpHost" jump_host: Field<JumpHost>,
    }
}

#[derive(Debug)]
pub struct SshHost(String);

#[derive(Debug)]
pub struct User(String);

#[derive(Debug)]
pub struct Port(u16);

#[derive(Debug)]
pub struct KeyFile(String);

#[derive(Debug)]
pub struct JumpHost(String);

text_values! {
    SshHost: |text| text.parse().map(|host: Host| SshHost(host.to_string())) => {"type": "string"};
    User: user => {"type": ["string", "number"]};
    Port: port => {"type": "integer", "minimum": 1, "maximum": 65535};
    KeyFile: key_file => {"type": "string"};
    JumpHost: jump_host => {"type": "string"};
}

fn user(text: &str) -> Result<User, Invalid> {
    let fits = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
    if fits && !text.is_empty() && !text.starts_with('-') {
        return Ok(User(text.to_owned()));
    }
    Err(Invalid::new(
        "this is not a user's name",
        "Use letters, digits and `._-@`.",
    ))
}

fn port(text: &str) -> Result<Port, Invalid> {
    let port = parse_decimal(text).filter(|port| *port > 0);
    port.map(Port)
        .ok_or_else(|| Invalid::new("this is not a port", "Use a number from 1 to 65535."))
}

fn key_file(text: &str) -> Result<KeyFile, Invalid> {
    if text.is_empty() || text.contains(|c: char| c.is_control() || c == '"') || text.contains("PRIVATE KEY") {
        return Err(Invalid::new(
            "this is not a path that ssh takes",
            "Name the key's file, such as ~/.ssh/id_ed25519.",
        ));
    }
    Ok(KeyFile(text.to_owned()))
}

fn jump_host(text: &str) -> Result<JumpHost, Invalid> {
    let is_hop = |hop: &str| {
        let (name, host) = hop.rsplit_once('@').unwrap_or(("any", hop));
        // An alias in ssh's own config may have underscores.
        user(name).is_ok() && host.replace('_', "a").parse::<Endpoint>().is_ok() && !host.contains('/')
    };
    if text.split(',').all(is_hop) {
        return Ok(JumpHost(text.to_owned()));
    }
    Err(Invalid::new(
        "this is not a host to jump through",
        "Write [USER@]HOST[:PORT], with commas between several.",
    ))
}

#[derive(Debug, Default)]
pub struct Ssh {
    pub host: Option<String>,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key_file: Option<String>,
    pub jump_host: Option<String>,
}

pub fn check_shared(shared: Option<&Typed>, problems: &mut Problems) {
    if let Some(place) = shared.and_then(|shared| shared.host.place()) {
        problems.error(
            place,
            "every node would be reached at this one host",
            "Move it to a node's own `ssh`.",
        );
    }
}

pub fn merge(own: Option<&Typed>, shared: Option<&Typed>) -> Ssh {
    let layers = || own.into_iter().chain(shared);
    Ssh {
        host: layers().find_map(|it| Some(it.host.get()?.0.clone())),
        user: layers().find_map(|it| Some(it.user.get()?.0.clone())),
        port: layers().find_map(|it| Some(it.port.get()?.0)),
        key_file: layers().find_map(|it| Some(it.key_file.get()?.0.clone())),
        jump_host: layers().find_map(|it| Some(it.jump_host.get()?.0.clone())),
    }
}
