//! Three network namespaces in a row, and real packets between them. The one in the middle is the firewall.
//!
//! ```text
//! subnet 1: hosts 2 and 3 ---- eth0  firewall: host 1 of both subnets  eth1 ---- subnet 2: hosts 2 and 3
//! ```
//!
//! Host H of subnet S has the addresses `10.S.0.H` and `fd0S::H`.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use joinwright_agent::test_support::CLIENT_PORT;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, setns, unshare};
use nix::unistd::{Pid, chdir, chroot};
use socket2::{Domain, Socket, Type};

/// The numbers of the two subnets.
pub const SUBNETS: [usize; 2] = [1, 2];
/// The numbers of the hosts at the far end of each subnet. They share one namespace.
pub const REMOTE_HOSTS: [usize; 2] = [2, 3];
/// The index of the firewall's namespace in `Network::namespaces`. A subnet's namespace has the subnet's number as its
/// index.
const FIREWALL_NAMESPACE: usize = 0;
const LINK_UP_TIMEOUT: Duration = Duration::from_secs(60);
/// The name of the interface in each subnet's namespace.
const REMOTE_INTERFACE: &str = "wire";
/// The port of the datagrams that show whether the links are up. Any port would do.
const LINK_TEST_PORT: u16 = 7;
/// The most hops that a packet and the replies to it can take.
const MAX_HOPS: usize = 8;

/// Changes this thread's root to the file system that `tests/run` builds for the test hosts (the lab), so that the
/// thread runs the firewall programs installed there.
pub fn enter_lab_root() {
    let cache = std::env::var_os("JOINWRIGHT_CACHE").expect("JOINWRIGHT_CACHE is not set: use tests/run");
    let root = Path::new(&cache).join("lab/rootfs");
    assert!(root.exists(), "the lab is not built: use tests/run");

    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    // Keep the mounts below from propagating out of this namespace. This call needs no source.
    mount_at(Path::new("/"), "", None, MsFlags::MS_REC | MsFlags::MS_PRIVATE);
    mount_at(&root.join("proc"), "/proc", None, MsFlags::MS_BIND);
    mount_at(&root.join("dev"), "/dev", None, MsFlags::MS_BIND);
    mount_at(&root.join("run"), "tmpfs", Some("tmpfs"), MsFlags::empty());
    chroot(&root).unwrap();
    chdir("/").unwrap();
}

fn mount_at(target: &Path, source: &str, file_system: Option<&str>, flags: MsFlags) {
    mount(Some(source), target, file_system, flags, None::<&str>).unwrap();
}

/// Pins this thread to one of the CPUs that it may use. All of its packets then go through that CPU's queue, in order.
pub fn pin_to_cpu(thread_index: usize) {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread).unwrap();
    let allowed_cpus: Vec<_> = (0..CpuSet::count())
        .filter(|cpu| allowed.is_set(*cpu).unwrap())
        .collect();

    let mut pinned = CpuSet::new();
    pinned.set(allowed_cpus[thread_index % allowed_cpus.len()]).unwrap();
    sched_setaffinity(this_thread, &pinned).unwrap();
}

/// Runs a shell script. If it fails, the error is what it printed to stderr.
pub fn run_script(script: &str) -> Result<(), String> {
    let mut shell = Command::new("/bin/sh")
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    shell.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    let output = shell.wait_with_output().unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

/// One address in the network.
#[derive(Debug, Clone, Copy)]
pub struct Host {
    /// 1 or 2.
    pub subnet: usize,
    /// The last part of the address.
    pub number: usize,
    pub is_v6: bool,
}

impl Host {
    /// The firewall's number in both subnets.
    pub const FIREWALL_NUMBER: usize = 1;

    pub fn is_firewall(self) -> bool {
        self.number == Self::FIREWALL_NUMBER
    }

    pub fn with_number(self, number: usize) -> Self {
        Self { number, ..self }
    }

    pub fn in_other_subnet(self) -> Self {
        Self {
            subnet: if self.subnet == 1 { 2 } else { 1 },
            ..self
        }
    }

    pub fn address(self) -> IpAddr {
        let Self { subnet, number, is_v6 } = self;
        let text = if is_v6 {
            format!("fd0{subnet}::{number}")
        } else {
            format!("10.{subnet}.0.{number}")
        };
        text.parse().unwrap()
    }

    /// The interface of the firewall that leads to this host. It is empty for the firewall itself.
    pub fn firewall_interface(self) -> String {
        if self.is_firewall() {
            String::new()
        } else {
            interface_to_subnet(self.subnet)
        }
    }

    /// The index of this host's namespace in `Network::namespaces`.
    fn namespace(self) -> usize {
        if self.is_firewall() {
            FIREWALL_NAMESPACE
        } else {
            self.subnet
        }
    }
}

fn interface_to_subnet(subnet: usize) -> String {
    format!("eth{}", subnet - 1)
}

/// A TCP connection, or a single UDP datagram.
#[derive(Debug, Clone, Copy)]
pub struct Connection {
    pub client: Host,
    pub server: Host,
    /// The server's port.
    pub port: u16,
    pub is_tcp: bool,
}

/// The three namespaces. The thread that created them stays in the firewall's namespace.
pub struct Network {
    namespaces: [File; 3],
}

impl Network {
    /// Creates the namespaces and the links between them, and waits until packets get from one subnet to the other.
    pub fn new() -> Self {
        let network = Self {
            namespaces: std::array::from_fn(|_| create_namespace()),
        };

        let firewall_commands = SUBNETS.map(|subnet| network.commands_to_connect(subnet)).concat();
        network.run_ip_commands(FIREWALL_NAMESPACE, &firewall_commands);
        for subnet in SUBNETS {
            let commands = commands_to_configure(REMOTE_INTERFACE, subnet, &REMOTE_HOSTS, &[Host::FIREWALL_NUMBER]);
            network.run_ip_commands(subnet, &commands);
        }

        network.wait_for_links();
        network
    }

    /// The `ip` commands that link the firewall to the namespace of `subnet`, and configure the firewall's end.
    fn commands_to_connect(&self, subnet: usize) -> String {
        let interface = interface_to_subnet(subnet);
        // The namespace has no name, so `ip` gets the path of its open file.
        let namespace = format!(
            "/proc/{}/fd/{}",
            std::process::id(),
            self.namespaces[subnet].as_raw_fd()
        );
        let create = format!("link add {interface} type veth peer name {REMOTE_INTERFACE} netns {namespace}\n");
        create + &commands_to_configure(&interface, subnet, &[Host::FIREWALL_NUMBER], &REMOTE_HOSTS)
    }

    fn run_ip_commands(&self, namespace: usize, commands: &str) {
        let script = format!("ip -batch - <<END\nlink set lo up\n{commands}END");
        self.in_namespace(namespace, || run_script(&script).unwrap());
    }

    fn wait_for_links(&self) {
        let start = Instant::now();
        for is_v6 in [false, true] {
            for subnet in SUBNETS {
                let client = Host {
                    subnet,
                    number: REMOTE_HOSTS[0],
                    is_v6,
                };
                let datagram = Connection {
                    client,
                    server: client.in_other_subnet(),
                    port: LINK_TEST_PORT,
                    is_tcp: false,
                };
                while !self.try_connection(datagram) {
                    assert!(start.elapsed() < LINK_UP_TIMEOUT, "the links never came up");
                }
            }
        }
    }

    /// Runs `action` in a namespace, and then returns to the firewall's.
    fn in_namespace<T>(&self, namespace: usize, action: impl FnOnce() -> T) -> T {
        setns(&self.namespaces[namespace], CloneFlags::CLONE_NEWNET).unwrap();
        let result = action();
        setns(&self.namespaces[FIREWALL_NAMESPACE], CloneFlags::CLONE_NEWNET).unwrap();
        result
    }

    /// Whether the connection reaches its server. For TCP, that takes all three packets of the handshake.
    pub fn try_connection(&self, connection: Connection) -> bool {
        let socket_type = if connection.is_tcp { Type::STREAM } else { Type::DGRAM };
        let server = self.bind(connection.server, connection.port, socket_type);
        let client = self.bind(connection.client, CLIENT_PORT as u16, socket_type);
        let destination = SocketAddr::new(connection.server.address(), connection.port).into();

        // Errors in sending are ignored, because sending fails if the firewall drops the packet on its way out.
        if connection.is_tcp {
            server.listen(1).unwrap();
            let _ = client.connect(&destination);
            self.wait_for_packets_in_flight();
            TcpListener::from(server).accept().is_ok()
        } else {
            let _ = client.send_to(b"x", &destination);
            self.wait_for_packets_in_flight();
            UdpSocket::from(server).recv(&mut [0]).is_ok()
        }
    }

    /// A non-blocking socket on a port of `host`.
    fn bind(&self, host: Host, port: u16, socket_type: Type) -> Socket {
        let address = SocketAddr::new(host.address(), port);
        let create = || Socket::new(Domain::for_address(address), socket_type.nonblocking(), None);
        let socket = self.in_namespace(host.namespace(), create).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&address.into()).unwrap();
        socket
    }

    /// Returns when every packet in flight, and every reply to it, has been handled.
    ///
    /// The thread is pinned to one CPU, so a datagram that it sends to itself queues up behind those packets. A packet
    /// queues again at each hop, so the thread sends `MAX_HOPS` such datagrams, one after another.
    fn wait_for_packets_in_flight(&self) {
        let socket = self
            .in_namespace(SUBNETS[0], || UdpSocket::bind("127.0.0.1:0"))
            .unwrap();
        for _hop in 0..MAX_HOPS {
            socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
            socket.recv(&mut [0]).unwrap();
        }
    }
}

/// Moves this thread into a new network namespace that forwards packets, and returns that namespace.
fn create_namespace() -> File {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    let sysctls = [
        ("ipv4/ip_forward", "1"),
        ("ipv6/conf/all/forwarding", "1"),
        ("ipv4/conf/all/rp_filter", "0"),
    ];
    for (key, value) in sysctls {
        std::fs::write(format!("/proc/sys/net/{key}"), value).unwrap();
    }
    File::open("/proc/thread-self/ns/net").unwrap()
}

/// The `ip` commands that give `interface` the addresses of `local_hosts`. `neighbours` are the hosts at the link's
/// other end. Their MAC address is set too, so that no packet waits for ARP or neighbour discovery.
fn commands_to_configure(interface: &str, subnet: usize, local_hosts: &[usize], neighbours: &[usize]) -> String {
    let mac_address = |hosts: &[usize]| format!("02:00:00:00:0{subnet}:0{}", hosts[0]);
    let mut commands = format!("link set {interface} address {} up\n", mac_address(local_hosts));
    let neighbour_mac = mac_address(neighbours);

    for is_v6 in [false, true] {
        let address = |number| Host { subnet, number, is_v6 }.address();
        let prefix_and_flags = if is_v6 { "64 nodad" } else { "24" };
        for &host in local_hosts {
            commands += &format!("addr add dev {interface} {}/{prefix_and_flags}\n", address(host));
        }
        for &host in neighbours {
            commands += &format!("neigh add {} dev {interface} lladdr {neighbour_mac}\n", address(host));
        }
        if neighbours == [Host::FIREWALL_NUMBER] {
            commands += &format!("route add default via {}\n", address(Host::FIREWALL_NUMBER));
        }
    }
    commands
}
