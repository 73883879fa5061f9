//! The shell scripts that the pods run. They call every program through BusyBox, so the image needs nothing else.
//!
//! Only addresses and validated names are put into a script.

use std::net::{IpAddr, SocketAddr};

/// The port of each pod's web server.
pub const HTTP_PORT: u16 = 8080;
/// The one folder in which a pod may write.
pub const WEB_ROOT: &str = "/www";
/// What each pod writes to its log.
pub const LOG_LINE: &str = "joinwright verify has started";

/// Returns the command that runs `script`, with its errors on standard output.
pub fn command(script: &str) -> Vec<String> {
    let prelude = r#"exec 2>&1
        bb=/bin/busybox
        limited() { $bb timeout 3 $bb "$@"; code=$?; [ $code -lt 124 ] || echo "no answer within 3 s"; return $code; }
        fail() { echo "$1"; exit 1; }
        get() { limited wget -q -Y off -O "$@"; }"#;
    ["/bin/busybox", "sh", "-c", &format!("{prelude}\n{script}")]
        .map(str::to_owned)
        .into()
}

/// Serves the pod's name as /name, and enough data for many full-size packets as /large.
pub fn web_server(pod_name: &str) -> String {
    format!(
        "set -e
        echo {pod_name} >{WEB_ROOT}/name
        $bb dd if=/dev/zero of={WEB_ROOT}/large bs=1024 count=128 2>/dev/null
        echo {LOG_LINE}
        exec $bb httpd -f -p {HTTP_PORT} -h {WEB_ROOT}"
    )
}

/// Prints the name of the pod that answers at `address`.
pub fn fetch_name(address: IpAddr) -> String {
    format!("get - 'http://{}/name'", SocketAddr::new(address, HTTP_PORT))
}

/// Prints an HTTP status 400 if a TLS server answers at `address`, as Go's does to a plain request.
pub fn knock(address: SocketAddr) -> String {
    format!("get - 'http://{address}/'")
}

/// Prints the addresses of `name`. Without `server`, it asks the pod's own DNS server.
pub fn look_up(name: &str, is_ipv6: bool, server: Option<IpAddr>) -> String {
    let record_type = if is_ipv6 { "aaaa" } else { "a" };
    format!(
        "limited nslookup -type={record_type} {} {}",
        shlex::try_quote(name).unwrap_or_default(),
        server.map(|address| address.to_string()).unwrap_or_default()
    )
}

/// Fails unless many full-size TCP packets arrive from `address`.
pub fn download(address: IpAddr) -> String {
    let server = SocketAddr::new(address, HTTP_PORT);
    format!(
        r#"get /dev/null 'http://{server}/large' >/dev/null 2>&1 ||
             fail "a download stalls, with the pod's MTU of $($bb cat /sys/class/net/eth0/mtu)""#
    )
}

/// Fails unless pings as large as the pod's MTU get to `address` and back. It passes if even small pings are filtered.
///
/// A download alone proves too little: TCP's offloads pass some links whole, and TCP shrinks its packets if a router
/// asks. So this also counts those requests.
pub fn ping_with_full_size(address: IpAddr) -> String {
    let (header_bytes, count_too_big) = match address {
        IpAddr::V4(_) => (28, "$bb awk '/^Icmp: [0-9]/ { print $5 }' /proc/net/snmp"),
        IpAddr::V6(_) => (48, "$bb awk '/^Icmp6InPktTooBigs/ { print $2 }' /proc/net/snmp6"),
    };
    // The kernel remembers a path's MTU, so a second attempt compares with the count from before the first.
    let first_count = format!("{WEB_ROOT}/too-big-{header_bytes}");
    format!(
        r#"mtu=$($bb cat /sys/class/net/eth0/mtu)
        [ -e {first_count} ] || {count_too_big} >{first_count}
        $bb ping -c 1 -W 2 {address} >/dev/null 2>&1 || exit 0
        $bb ping -c 1 -W 2 -s $((mtu - {header_bytes})) {address} >/dev/null 2>&1 || fail "packets of $mtu bytes, the pod's MTU, are lost"
        [ "$({count_too_big})" = "$($bb cat {first_count})" ] || fail "packets of $mtu bytes, the pod's MTU, are refused as too big""#
    )
}
