//! The `ssh` section of the cluster file, at the top level and in a node.

use joinwright_model::InvalidValue;
use joinwright_model::net::{Endpoint, Host, parse_decimal};

use crate::yaml::{Field, impl_scalars, sections};

sections! {
    /// An `ssh` section.
    Ssh {
        /// Only in a node: the name or address to connect to. Default: the node's address.
        "host" host: Field<SshHost>,
        /// The user to log in as, who must be root or be allowed to use sudo.
        "user" user: Field<SshUser>,
        /// The SSH port. Default: 22.
        "port" port: Field<SshPort>,
        /// The path of the private key, relative to the cluster file.
        "keyFile" key_file: Field<KeyFile>,
        /// The jump host to connect through, as [USER@]HOST[:PORT], or the word `none`.
        "jumpHost" jump_host: Field<JumpHost>,
    }
}

#[derive(Debug)]
pub struct SshHost(pub String);

#[derive(Debug)]
pub struct SshUser(pub String);

#[derive(Debug)]
pub struct SshPort(pub u16);

/// The path of a private key.
#[derive(Debug)]
pub struct KeyFile(pub String);

/// One or more jump hosts, separated by commas as in ssh's ProxyJump.
#[derive(Debug)]
pub struct JumpHost(pub String);

impl_scalars! {
    SshHost: parse_host => {"type": "string"};
    SshUser: parse_user => {"type": ["string", "number"]};
    SshPort: parse_port => {"type": "integer", "minimum": 1, "maximum": 65535};
    KeyFile: parse_key_file => {"type": "string"};
    JumpHost: parse_jump_host => {"type": "string"};
}

fn parse_host(text: &str) -> Result<SshHost, InvalidValue> {
    Ok(SshHost(text.parse::<Host>()?.to_string()))
}

fn parse_user(text: &str) -> Result<SshUser, InvalidValue> {
    if !is_user_name(text) {
        return Err(InvalidValue::new(
            "this is not a user name",
            "Use letters, digits and `._-@`.",
        ));
    }
    Ok(SshUser(text.to_owned()))
}

fn is_user_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
    !text.is_empty() && !text.starts_with('-') && text.chars().all(is_allowed)
}

fn parse_port(text: &str) -> Result<SshPort, InvalidValue> {
    match parse_decimal(text) {
        Some(port @ 1..) => Ok(SshPort(port)),
        _ => Err(InvalidValue::new("this is not a port", "Use a number from 1 to 65535.")),
    }
}

fn parse_key_file(text: &str) -> Result<KeyFile, InvalidValue> {
    let has_forbidden_character = text.contains(|c: char| c.is_control() || c == '"');
    let is_key_itself = text.contains("PRIVATE KEY");
    if text.is_empty() || has_forbidden_character || is_key_itself {
        return Err(InvalidValue::new(
            "this is not a path that ssh accepts",
            "Write the path of the key file, such as ~/.ssh/id_ed25519.",
        ));
    }
    Ok(KeyFile(text.to_owned()))
}

fn parse_jump_host(text: &str) -> Result<JumpHost, InvalidValue> {
    if !text.split(',').all(is_jump_hop) {
        return Err(InvalidValue::new(
            "this is not a valid jump host",
            "Write [USER@]HOST[:PORT]. Separate several jump hosts with commas.",
        ));
    }
    Ok(JumpHost(text.to_owned()))
}

/// Whether `hop` has the form `[USER@]HOST[:PORT]`.
fn is_jump_hop(hop: &str) -> bool {
    let host = match hop.rsplit_once('@') {
        Some((user, host)) if is_user_name(user) => host,
        Some(_) => return false,
        None => hop,
    };
    // Underscores are replaced with a letter for this check, because the host may be an alias from ssh's own config.
    // Unlike a DNS name, an alias may contain them.
    host.replace('_', "a").parse::<Endpoint>().is_ok() && !host.contains('/')
}
