//! Three network namespaces in a row, and real packets between them.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, setns, unshare};
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};

use joinwright_agent::test_support::CLIENT_PORT;

/// Gives this thread the lab's programs, and one CPU, whose queue then holds all of its packets in order.
pub fn enter_the_lab(nth_cpu: usize) {
    let cache = std::env::var_os("JOINWRIGHT_CACHE").expect("JOINWRIGHT_CACHE is not set: use tests/run");
    let root = std::path::Path::new(&cache).join("lab/rootfs");
    assert!(root.exists(), "the lab is not built: use tests/run");
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    let attach =
        |from: &str, to: &Path, kind: Option<&str>, flags| mount(Some(from), to, kind, flags, None::<&str>).unwrap();
    attach("", Path::new("/"), None, MsFlags::MS_REC | MsFlags::MS_PRIVATE);
    ["proc", "dev"]
        .iter()
        .for_each(|name| attach(&format!("/{name}"), &root.join(name), None, MsFlags::MS_BIND));
    attach("tmpfs", &root.join("run"), Some("tmpfs"), MsFlags::empty());
    nix::unistd::chroot(&root)
        .and_then(|()| nix::unistd::chdir("/"))
        .unwrap();
    let (allowed, mut one) = (sched_getaffinity(Pid::from_raw(0)).unwrap(), CpuSet::new());
    one.set(
        (0..CpuSet::count())
            .filter(|cpu| allowed.is_set(*cpu).unwrap())
            .cycle()
            .nth(nth_cpu)
            .unwrap(),
    )
    .unwrap();
    sched_setaffinity(Pid::from_raw(0), &one).unwrap();
}

/// Returns the complaint if it fails.
pub fn run(script: &str) -> Result<(), String> {
    let mut shell = Command::new("/bin/sh");
    let mut shell = shell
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

/// Host 1 of each net is the firewall, behind its eth0 and eth1. Hosts 2 and 3 are the namespace at the other end.
#[derive(Debug, Clone, Copy)]
pub struct End {
    pub net: usize,
    pub host: usize,
    pub is_v6: bool,
}

impl End {
    pub fn address(self) -> IpAddr {
        let Self { net, host, .. } = self;
        if self.is_v6 {
            format!("fd0{net}::{host}")
        } else {
            format!("10.{net}.0.{host}")
        }
        .parse()
        .unwrap()
    }

    /// The firewall's interface towards it.
    pub fn interface(self) -> String {
        if self.host == 1 {
            String::new()
        } else {
            format!("eth{}", self.net - 1)
        }
    }
}

/// The firewall's namespace, in which the thread stays, then each net's.
pub struct Network([File; 3]);

pub enum Server {
    Tcp(TcpListener),
    Udp(UdpSocket),
}

impl Server {
    /// For TCP, that takes all three packets of the handshake.
    pub fn was_reached(&self) -> bool {
        match self {
            Self::Tcp(listener) => listener.accept().is_ok(),
            Self::Udp(socket) => socket.recv(&mut [0]).is_ok(),
        }
    }
}

fn link_commands(link: &str, net: usize, hosts: &[usize], neighbours: &[usize]) -> String {
    let mut commands = format!("link set {link} address 02:00:00:00:0{net}:0{} up\n", hosts[0]);
    for (is_v6, length) in [(false, "24"), (true, "64 nodad")] {
        let address = |host: &usize| {
            End {
                net,
                host: *host,
                is_v6,
            }
            .address()
        };
        commands.extend(
            hosts
                .iter()
                .map(|host| format!("addr add dev {link} {}/{length}\n", address(host))),
        );
        let known = |host| {
            format!(
                "neigh add {} dev {link} lladdr 02:00:00:00:0{net}:0{}\n",
                address(host),
                neighbours[0]
            )
        };
        commands.extend(neighbours.iter().map(known));
        commands.extend((neighbours == [1]).then(|| format!("route add default via {}\n", address(&1))));
    }
    commands
}

impl Network {
    pub fn new() -> Self {
        let network = Self([(); 3].map(|()| {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            for (key, value) in [
                ("ipv4/ip_forward", "1"),
                ("ipv6/conf/all/forwarding", "1"),
                ("ipv4/conf/all/rp_filter", "0"),
            ] {
                std::fs::write(format!("/proc/sys/net/{key}"), value).unwrap();
            }
            File::open("/proc/thread-self/ns/net").unwrap()
        }));
        let batch = |at: usize, commands: String| {
            network.within(at, || {
                run(&format!("ip -batch - <<END\nlink set lo up\n{commands}END")).unwrap()
            })
        };
        let own_end = |net: usize| {
            let (link, other) = (
                format!("eth{}", net - 1),
                format!("/proc/{}/fd/{}", std::process::id(), network.0[net].as_raw_fd()),
            );
            format!(
                "link add {link} type veth peer name wire netns {other}\n{}",
                link_commands(&link, net, &[1], &[2, 3])
            )
        };
        batch(0, own_end(1) + &own_end(2));
        [1, 2]
            .into_iter()
            .for_each(|net| batch(net, link_commands("wire", net, &[2, 3], &[1])));
        let start = Instant::now();
        for (is_v6, net) in [(false, 1), (false, 2), (true, 1), (true, 2)] {
            loop {
                let (_client, server) = network.send(
                    End { net, host: 2, is_v6 },
                    End {
                        net: 3 - net,
                        host: 2,
                        is_v6,
                    },
                    7,
                    false,
                );
                network.settle();
                if server.was_reached() {
                    break;
                }
                assert!(start.elapsed() < Duration::from_secs(60), "the links never came up");
            }
        }
        network
    }

    fn within<T>(&self, at: usize, work: impl FnOnce() -> T) -> T {
        setns(&self.0[at], CloneFlags::CLONE_NEWNET).unwrap();
        let made = work();
        setns(&self.0[0], CloneFlags::CLONE_NEWNET).unwrap();
        made
    }

    /// Starts a connection, or sends a datagram. The client's socket must live until the outcome has been read.
    pub fn send(&self, from: End, to: End, port: u16, is_tcp: bool) -> (Socket, Server) {
        let bound = |end: End, port: u16| {
            let (address, kind) = (
                SocketAddr::new(end.address(), port),
                if is_tcp { Type::STREAM } else { Type::DGRAM },
            );
            let socket = self.within(if end.host == 1 { 0 } else { end.net }, || {
                Socket::new(Domain::for_address(address), kind.nonblocking(), None)
            });
            let socket = socket.unwrap();
            socket
                .set_reuse_address(true)
                .and_then(|()| socket.bind(&address.into()))
                .unwrap();
            socket
        };
        let (server, client, target) = (
            bound(to, port),
            bound(from, CLIENT_PORT as u16),
            SocketAddr::new(to.address(), port).into(),
        );
        // Sending fails if the firewall drops it on the way out.
        if is_tcp {
            server.listen(1).unwrap();
            let _ = client.connect(&target);
            (client, Server::Tcp(server.into()))
        } else {
            let _ = client.send_to(b"x", &target);
            (client, Server::Udp(server.into()))
        }
    }

    /// Returns when every packet in flight, and each answer to it, has been handled: these queue up behind them.
    pub fn settle(&self) {
        let socket = self.within(1, || UdpSocket::bind("127.0.0.1:0")).unwrap();
        for _hop in 0..8 {
            socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
            socket.recv(&mut [0]).unwrap();
        }
    }
}
