//! Who listens on which port.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use joinwright_common::files::if_present;
use joinwright_model::ports::Traffic;

use super::links::hex_v4;
use crate::host::files;

#[derive(Debug, Clone)]
pub struct Listener {
    pub traffic: Traffic,
    pub address: SocketAddr,
    /// `None` if the kernel holds it, or a process that we may not look into.
    pub holder: Option<Process>,
    inode: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    pub id: u32,
    pub name: String,
}

const TCP_LISTEN: &str = "0A";
const UDP_UNCONNECTED: &str = "07";

fn socket_address(field: &str) -> Option<SocketAddr> {
    let (address, port) = field.split_once(':')?;
    let words: Option<Vec<_>> = (0..address.len() / 8)
        .map(|word| hex_v4(address.get(word * 8..word * 8 + 8)?))
        .collect();
    let address = match words?.as_slice() {
        [v4] => IpAddr::from(*v4),
        words => <[u8; 16]>::try_from(words.iter().flat_map(|word| word.octets()).collect::<Vec<_>>())
            .ok()?
            .into(),
    };
    Some(SocketAddr::new(
        address.to_canonical(),
        u16::from_str_radix(port, 16).ok()?,
    ))
}

/// Those that listen for any of `wanted`.
pub fn listeners(wanted: &[Traffic]) -> Result<Vec<Listener>> {
    let mut found = Vec::new();
    for table in ["tcp", "tcp6", "udp", "udp6"] {
        let (path, is_tcp) = (format!("/proc/net/{table}"), table.starts_with("tcp"));
        let cannot = || format!("cannot read {path}");
        let Some(file) = if_present(File::open(&path)).with_context(cannot)? else {
            continue;
        };
        for line in BufReader::new(file).lines().skip(1) {
            let line = line.with_context(cannot)?;
            let fields: Vec<_> = line.split_whitespace().collect();
            let &[_, local, _, state, _, _, _, _, _, inode, ..] = fields.as_slice() else {
                continue;
            };
            // Listeners come first, and a busy node has very many connections after them.
            if is_tcp && state != TCP_LISTEN {
                break;
            }
            let Some(address) = socket_address(local).filter(|_| is_tcp || state == UDP_UNCONNECTED) else {
                continue;
            };
            let traffic = if is_tcp {
                Traffic::Tcp(address.port())
            } else {
                Traffic::Udp(address.port())
            };
            if wanted.contains(&traffic) {
                found.push(Listener {
                    traffic,
                    address,
                    holder: None,
                    inode: format!("socket:[{inode}]"),
                });
            }
        }
    }
    name_holders(&mut found)?;
    Ok(found)
}

fn name_holders(listeners: &mut [Listener]) -> Result<()> {
    for id in files::names("/proc")?
        .iter()
        .filter_map(|name| name.parse::<u32>().ok())
    {
        if listeners.iter().all(|listener| listener.holder.is_some()) {
            break;
        }
        // Processes come and go, and other users' are closed to us.
        let descriptors = fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten().flatten();
        for target in descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok()) {
            let unnamed =
                |listener: &&mut Listener| listener.holder.is_none() && target.as_os_str() == &*listener.inode;
            if let Some(listener) = listeners.iter_mut().find(unnamed) {
                listener.holder = Some(Process {
                    id,
                    name: process_name(id),
                });
            }
        }
    }
    Ok(())
}

/// From the command line, because the kernel cuts `comm` at 15 bytes. The arguments may hold secrets.
fn process_name(id: u32) -> String {
    let command = files::value(&format!("/proc/{id}/cmdline"))
        .ok()
        .flatten()
        .unwrap_or_default();
    command
        .split(['\0', ' '])
        .next()
        .unwrap_or_default()
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_found_with_its_process() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        let found = listeners(&[Traffic::Tcp(address.port())]).unwrap();
        let ours = found.iter().find(|listener| listener.address == address).unwrap();
        assert!(
            ours.holder.as_ref().unwrap().name.starts_with("joinwright_agent"),
            "{ours:?}"
        );
    }
}
