//! Finds the sockets that listen on given ports, and the processes that own them, from /proc.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use joinwright_common::files::none_if_missing;
use joinwright_model::ports::Traffic;

use super::links::parse_hex_ipv4;
use crate::host::files;

// Values of the `st` (state) column in /proc/net/tcp and /proc/net/udp.
const TCP_LISTEN: &str = "0A";
const UDP_UNCONNECTED: &str = "07";

/// A listening TCP socket, or an unconnected UDP socket.
#[derive(Debug, Clone)]
pub struct Listener {
    /// The protocol and the port.
    pub traffic: Traffic,
    pub address: SocketAddr,
    /// The owner. `None` if that is the kernel, or a process that the agent has no permission to inspect.
    pub process: Option<Process>,
    /// What a symlink in /proc/PID/fd points to if it is this socket: `socket:[INODE]`.
    fd_target: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    pub id: u32,
    /// The name of the program, without its folder or arguments.
    pub name: String,
}

/// Finds the sockets that listen on any of `ports`.
pub fn find_listeners(ports: &[Traffic]) -> Result<Vec<Listener>> {
    let mut found = Vec::new();
    for table in ["tcp", "tcp6", "udp", "udp6"] {
        found.extend(read_socket_table(table, ports)?);
    }
    fill_in_processes(&mut found)?;
    Ok(found)
}

/// Returns the listeners on `ports` in /proc/net/`table`, without their processes.
fn read_socket_table(table: &str, ports: &[Traffic]) -> Result<Vec<Listener>> {
    let is_tcp = table.starts_with("tcp");
    let path = format!("/proc/net/{table}");
    let cannot_read = || format!("cannot read {path}");
    let Some(file) = none_if_missing(File::open(&path)).with_context(cannot_read)? else {
        return Ok(Vec::new());
    };

    let mut found = Vec::new();
    // The first line has the column names.
    for line in BufReader::new(file).lines().skip(1) {
        let line = line.with_context(cannot_read)?;
        let fields: Vec<_> = line.split_whitespace().collect();
        let &[_, local_address, _, state, _, _, _, _, _, inode, ..] = fields.as_slice() else {
            continue;
        };
        // Stop after the TCP listeners, which come first. On a busy node, a very long list of connections follows.
        if is_tcp && state != TCP_LISTEN {
            break;
        }
        if !is_tcp && state != UDP_UNCONNECTED {
            continue;
        }
        let Some(address) = parse_socket_address(local_address) else {
            continue;
        };

        let traffic = if is_tcp {
            Traffic::Tcp(address.port())
        } else {
            Traffic::Udp(address.port())
        };
        if ports.contains(&traffic) {
            found.push(Listener {
                traffic,
                address,
                process: None,
                fd_target: format!("socket:[{inode}]"),
            });
        }
    }
    Ok(found)
}

/// Parses `ADDRESS:PORT` in hex. The address is one 32-bit word for IPv4 or four for IPv6, in the host's byte order.
fn parse_socket_address(field: &str) -> Option<SocketAddr> {
    const DIGITS_PER_WORD: usize = 8;

    let (hex_address, hex_port) = field.split_once(':')?;
    let mut octets = Vec::new();
    for index in 0..hex_address.len() / DIGITS_PER_WORD {
        let start = index * DIGITS_PER_WORD;
        let word = hex_address.get(start..start + DIGITS_PER_WORD)?;
        octets.extend(parse_hex_ipv4(word)?.octets());
    }
    let address = match <[u8; 4]>::try_from(octets.as_slice()) {
        Ok(ipv4) => IpAddr::from(ipv4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?),
    };
    let port = u16::from_str_radix(hex_port, 16).ok()?;
    Some(SocketAddr::new(address.to_canonical(), port))
}

/// Finds the process of each listener, by searching the open files of all processes.
fn fill_in_processes(listeners: &mut [Listener]) -> Result<()> {
    for name in files::list_names("/proc")? {
        let Ok(id) = name.parse::<u32>() else { continue };
        if listeners.iter().all(|listener| listener.process.is_some()) {
            break;
        }
        for fd_target in list_open_files(id) {
            let matching_listener = listeners
                .iter_mut()
                .find(|listener| listener.process.is_none() && fd_target.as_os_str() == listener.fd_target.as_str());
            if let Some(listener) = matching_listener {
                let name = read_process_name(id).unwrap_or_default();
                listener.process = Some(Process { id, name });
            }
        }
    }
    Ok(())
}

/// Returns the targets of the symlinks in /proc/PID/fd.
///
/// Errors are ignored, because a process may exit at any time, and only root can inspect other users' processes.
fn list_open_files(process_id: u32) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(format!("/proc/{process_id}/fd")) else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter_map(|entry| fs::read_link(entry.path()).ok())
        .collect()
}

/// Reads a process's name from its command line, because the kernel truncates `comm` to 15 bytes.
///
/// The arguments are left out, because they may contain secrets.
fn read_process_name(process_id: u32) -> Option<String> {
    let command_line = files::read_value(&format!("/proc/{process_id}/cmdline")).ok()??;
    let executable = command_line.split(['\0', ' ']).next()?;
    executable.rsplit('/').next().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_found_with_its_process() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();

        let found = find_listeners(&[Traffic::Tcp(address.port())]).unwrap();
        let listener = found.iter().find(|listener| listener.address == address).unwrap();
        let process = listener.process.as_ref().unwrap();
        assert!(process.name.starts_with("joinwright_agent"), "{listener:?}");
    }
}
