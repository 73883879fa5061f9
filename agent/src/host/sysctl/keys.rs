//! The names of sysctls. In the agent, a key is a path below /proc/sys, such as `net/ipv4/ip_forward`.

use joinwright_model::net::Family;

/// The global switch for IPv4 forwarding.
pub const IP_FORWARD: &str = "net/ipv4/ip_forward";
/// Another name for the same value as [`IP_FORWARD`].
pub const IPV4_ALL_FORWARDING: &str = "net/ipv4/conf/all/forwarding";
/// The global switch for IPv6 forwarding.
pub const IPV6_ALL_FORWARDING: &str = "net/ipv6/conf/all/forwarding";

/// Returns the keys that must be on for the host to forward packets of `family`, with the global one first.
///
/// `conf/default/forwarding` is among them because new interfaces, such as a pod's, copy its value. `interface` matters
/// only for IPv4: an interface's own IPv6 value decides how it treats routers, and not whether it forwards.
pub fn forwarding_keys(family: Family, interface: Option<&str>) -> Vec<String> {
    match family {
        Family::V4 => {
            let mut keys = vec![IP_FORWARD.to_owned(), "net/ipv4/conf/default/forwarding".to_owned()];
            if let Some(interface) = interface {
                keys.push(format!("net/ipv4/conf/{interface}/forwarding"));
            }
            keys
        }
        Family::V6 => vec![
            IPV6_ALL_FORWARDING.to_owned(),
            "net/ipv6/conf/default/forwarding".to_owned(),
        ],
    }
}

/// Converts a sysctl's name, as a file may spell it, to its path below /proc/sys.
///
/// If the first separator is a dot, dots and slashes are swapped. So `net.ipv4.conf.eth0/100.forwarding` is a setting
/// of the interface `eth0.100`.
pub fn to_proc_sys_path(name: &str) -> String {
    let first_separator = name.chars().find(|character| matches!(character, '.' | '/'));
    let path = if first_separator == Some('.') {
        swap_dots_and_slashes(name)
    } else {
        name.to_owned()
    };
    let components: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    components.join("/")
}

/// Converts a path below /proc/sys to the usual name with dots, such as `net.ipv4.ip_forward`.
pub fn dotted_name(path: &str) -> String {
    swap_dots_and_slashes(path)
}

fn swap_dots_and_slashes(name: &str) -> String {
    name.chars()
        .map(|character| match character {
            '.' => '/',
            '/' => '.',
            other => other,
        })
        .collect()
}
