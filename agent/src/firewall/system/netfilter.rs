//! Which nftables tables the kernel has. Asked directly, so that a host without rules needs no `nft`.

use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

#[derive(Debug)]
pub struct Listed {
    /// In nft's words.
    pub family: &'static str,
    pub name: String,
    pub is_dormant: bool,
    pub is_owned: bool,
    /// iptables makes none, and may misread a rule that uses one.
    pub has_sets: bool,
}

// From linux/netlink.h and linux/netfilter/nf_tables.h.
const ERROR: u16 = 2;
const DONE: u16 = 3;
const DUMP_REQUEST: u16 = 0x301;
const GET_TABLES: u16 = 0xa01;
const GET_SETS: u16 = 0xa0a;
const TABLE_NAME: u16 = 1;
const TABLE_FLAGS: u16 = 2;
const HEADER: usize = 16;

fn number<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes
        .get(at..at + N)
        .and_then(|bytes| bytes.try_into().ok())
        .unwrap_or([0; N])
}

/// The body of each message in the answer.
fn dump(request: u16) -> io::Result<Vec<Vec<u8>>> {
    let socket = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkNetFilter,
    )?;
    let message = [
        &20_u32.to_ne_bytes()[..],
        &request.to_ne_bytes(),
        &DUMP_REQUEST.to_ne_bytes(),
        &[0; 12],
    ]
    .concat();
    send(socket.as_raw_fd(), &message, MsgFlags::empty())?;
    let (mut bodies, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    loop {
        let length = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let length = u32::from_ne_bytes(number(rest, 0)) as usize;
            match u16::from_ne_bytes(number(rest, 4)) {
                DONE => return Ok(bodies),
                ERROR => {
                    return Err(io::Error::from_raw_os_error(
                        i32::from_ne_bytes(number(rest, HEADER)).saturating_neg(),
                    ));
                }
                _ => bodies.push(rest.get(HEADER..length).ok_or(io::ErrorKind::InvalidData)?.to_vec()),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn attribute(body: &[u8], wanted: u16) -> &[u8] {
    let mut rest = body.get(4..).unwrap_or_default();
    while let length @ 4.. = usize::from(u16::from_ne_bytes(number(rest, 0))) {
        if u16::from_ne_bytes(number(rest, 2)) == wanted {
            return rest.get(4..length).unwrap_or_default();
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    &[]
}

/// The family and name of the table that a message is about.
fn subject(body: &[u8]) -> Option<(&'static str, String)> {
    let families = [(1, "inet"), (2, "ip"), (5, "netdev"), (7, "bridge"), (10, "ip6")];
    let family = families.iter().find(|(number, _)| body.first() == Some(number))?.1;
    Some((
        family,
        String::from_utf8_lossy(attribute(body, TABLE_NAME))
            .trim_end_matches('\0')
            .to_owned(),
    ))
}

/// In the order in which they were made.
pub fn tables() -> io::Result<Vec<Listed>> {
    let tables = match dump(GET_TABLES) {
        Err(error) => match error.raw_os_error().map(Errno::from_raw) {
            // This kernel has no nftables.
            Some(Errno::EPROTONOSUPPORT | Errno::EINVAL | Errno::EOPNOTSUPP) => return Ok(Vec::new()),
            Some(Errno::EPERM) => return Err(Errno::EACCES.into()),
            _ => return Err(error),
        },
        Ok(tables) => tables,
    };
    let with_sets: Vec<_> = dump(GET_SETS)?.iter().filter_map(|body| subject(body)).collect();
    let listed = |body: &Vec<u8>| {
        let (table, flags) = (
            subject(body)?,
            u32::from_be_bytes(number(attribute(body, TABLE_FLAGS), 0)),
        );
        let has_sets = with_sets.contains(&table);
        Some(Listed {
            family: table.0,
            name: table.1,
            is_dormant: flags & 1 != 0,
            is_owned: flags & 2 != 0,
            has_sets,
        })
    };
    Ok(tables.iter().filter_map(listed).collect())
}
