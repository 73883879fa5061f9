//! Asks the kernel over netlink which nftables tables it has, so that a host without rules does not need `nft`.

use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

// From linux/netlink.h.
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_DUMP: u16 = 0x300;

// From linux/netfilter/nf_tables.h. The high byte of a message type is the nftables subsystem.
const NFT_MSG_GETTABLE: u16 = 0xa01;
const NFT_MSG_GETSET: u16 = 0xa0a;
/// The attribute for a table's name. A message about a set uses the same number for the name of the set's table.
const NFTA_TABLE_NAME: u16 = 1;
const NFTA_TABLE_FLAGS: u16 = 2;
const NFT_TABLE_F_DORMANT: u32 = 1;
const NFT_TABLE_F_OWNER: u32 = 2;

/// The size of `struct nlmsghdr`: a length of four bytes, a type and flags of two each, and two more fields.
const MESSAGE_HEADER_SIZE: usize = 16;
/// The offset of the type in `struct nlmsghdr`. The length is at the start.
const MESSAGE_TYPE_OFFSET: usize = 4;
/// The size of `struct nfgenmsg`, with which each message's body starts. Its first byte is the family.
const NETFILTER_HEADER_SIZE: usize = 4;
/// The size of `struct nlattr`: a length and a type of two bytes each.
const ATTRIBUTE_HEADER_SIZE: usize = 4;
/// The offset of the type in `struct nlattr`. The length is at the start.
const ATTRIBUTE_TYPE_OFFSET: usize = 2;
/// Messages and attributes are padded to a multiple of this size.
const ALIGNMENT: usize = 4;
const RECEIVE_BUFFER_SIZE: usize = 64 * 1024;

/// An nftables table in the kernel, without its chains and rules.
#[derive(Debug)]
pub struct KernelTable {
    /// The table's family, as nft names it, such as `inet`.
    pub family: &'static str,
    pub name: String,
    /// Whether the table is switched off, so that no packet passes through it.
    pub is_dormant: bool,
    /// Whether only the process that created the table may change it.
    pub is_owned_by_process: bool,
    /// Whether the table has nftables sets. iptables creates none, and may misread a rule that uses one.
    pub has_sets: bool,
}

/// Lists the kernel's nftables tables, in the order in which they were created.
pub fn list_tables() -> io::Result<Vec<KernelTable>> {
    let table_messages = match request_dump(NFT_MSG_GETTABLE) {
        Ok(messages) => messages,
        Err(error) => match error.raw_os_error().map(Errno::from_raw) {
            // This kernel has no nftables.
            Some(Errno::EPROTONOSUPPORT | Errno::EINVAL | Errno::EOPNOTSUPP) => return Ok(Vec::new()),
            // The agent's report advises running as root when it sees "Permission denied", which is EACCES.
            Some(Errno::EPERM) => return Err(Errno::EACCES.into()),
            _ => return Err(error),
        },
    };
    let set_messages = request_dump(NFT_MSG_GETSET)?;
    let tables_with_sets: Vec<_> = set_messages.iter().filter_map(|body| parse_table_id(body)).collect();

    let mut tables = Vec::new();
    for body in &table_messages {
        let Some(id) = parse_table_id(body) else { continue };
        let flags = u32::from_be_bytes(bytes_at(find_attribute(body, NFTA_TABLE_FLAGS), 0));
        let has_sets = tables_with_sets.contains(&id);
        tables.push(KernelTable {
            family: id.family,
            name: id.name,
            is_dormant: flags & NFT_TABLE_F_DORMANT != 0,
            is_owned_by_process: flags & NFT_TABLE_F_OWNER != 0,
            has_sets,
        });
    }
    Ok(tables)
}

/// Asks the kernel for all objects of one type, and returns the body of each message in its reply.
fn request_dump(message_type: u16) -> io::Result<Vec<Vec<u8>>> {
    let socket = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkNetFilter,
    )?;
    send(
        socket.as_raw_fd(),
        &encode_dump_request(message_type),
        MsgFlags::empty(),
    )?;

    let mut bodies = Vec::new();
    let mut buffer = vec![0; RECEIVE_BUFFER_SIZE];
    loop {
        let received = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let mut messages = &buffer[..received];
        while !messages.is_empty() {
            let length = u32::from_ne_bytes(bytes_at(messages, 0)) as usize;
            let reply_type = u16::from_ne_bytes(bytes_at(messages, MESSAGE_TYPE_OFFSET));
            if reply_type == NLMSG_DONE {
                return Ok(bodies);
            }
            if reply_type == NLMSG_ERROR {
                let negated_errno = i32::from_ne_bytes(bytes_at(messages, MESSAGE_HEADER_SIZE));
                return Err(io::Error::from_raw_os_error(negated_errno.saturating_neg()));
            }
            let body = messages.get(MESSAGE_HEADER_SIZE..length);
            bodies.push(body.ok_or(io::ErrorKind::InvalidData)?.to_vec());
            messages = skip_padded(messages, length);
        }
    }
}

fn encode_dump_request(message_type: u16) -> Vec<u8> {
    const LENGTH: usize = MESSAGE_HEADER_SIZE + NETFILTER_HEADER_SIZE;

    let mut request = Vec::new();
    request.extend((LENGTH as u32).to_ne_bytes());
    request.extend(message_type.to_ne_bytes());
    request.extend((NLM_F_REQUEST | NLM_F_DUMP).to_ne_bytes());
    // The other fields are zero. The family 0 asks for every family.
    request.resize(LENGTH, 0);
    request
}

/// What identifies a table.
#[derive(PartialEq)]
struct TableId {
    family: &'static str,
    name: String,
}

/// The table that a message is about. `None` if its family, such as `arp`, does not filter IP traffic.
fn parse_table_id(body: &[u8]) -> Option<TableId> {
    // The numbers are the `NFPROTO_*` of linux/netfilter.h.
    let family = match body.first()? {
        1 => "inet",
        2 => "ip",
        5 => "netdev",
        7 => "bridge",
        10 => "ip6",
        _ => return None,
    };
    let name = String::from_utf8_lossy(find_attribute(body, NFTA_TABLE_NAME));
    Some(TableId {
        family,
        name: name.trim_end_matches('\0').to_owned(),
    })
}

/// The value of an attribute in a message's body. It is empty if there is no such attribute.
fn find_attribute(body: &[u8], wanted_type: u16) -> &[u8] {
    let mut attributes = body.get(NETFILTER_HEADER_SIZE..).unwrap_or_default();
    loop {
        let length = usize::from(u16::from_ne_bytes(bytes_at(attributes, 0)));
        if length < ATTRIBUTE_HEADER_SIZE {
            return &[];
        }
        let attribute_type = u16::from_ne_bytes(bytes_at(attributes, ATTRIBUTE_TYPE_OFFSET));
        if attribute_type == wanted_type {
            return attributes.get(ATTRIBUTE_HEADER_SIZE..length).unwrap_or_default();
        }
        attributes = skip_padded(attributes, length);
    }
}

/// The bytes that follow a message or an attribute of this length, and its padding.
fn skip_padded(bytes: &[u8], length: usize) -> &[u8] {
    bytes.get(length.next_multiple_of(ALIGNMENT)..).unwrap_or_default()
}

/// The `N` bytes at `offset`, or zeros if `bytes` is too short.
fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    bytes
        .get(offset..offset + N)
        .and_then(|slice| slice.try_into().ok())
        .unwrap_or([0; N])
}
