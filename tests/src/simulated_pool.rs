//! Simulates many hosts that enrol in the pool `crowd`, on one lab host.
//!
//! That host owns the pool's whole subnet. curl sends each request from another address, and HAProxy answers the control
//! planes' calls back. All simulated hosts have the same key.

use std::net::Ipv4Addr;

use serde_json::{Value as Json, json};

use crate::{Host, Lab};

pub const SUBNET: &str = "10.78.0.0/16";
const AGENT_PKI: &str = "/lab/share/out/nodes/pool-crowd/files/etc/joinwright/agent";

/// The lab host on which the hosts are simulated.
pub struct SimulatedPool<'a> {
    pub host: Host<'a>,
    /// A certificate signing request for the key, as hex-encoded DER.
    signing_request: String,
}

/// One request of a simulated host.
pub struct Request {
    pub host_index: usize,
    /// The host number of the control plane.
    pub control_plane: u8,
    pub route: &'static str,
}

/// The HTTP status and the body of a reply.
pub type Reply = (u16, String);

/// Returns the address of a simulated host.
fn address(host_index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 78, 0, 1).to_bits() + u32::try_from(host_index).unwrap())
}

impl<'a> SimulatedPool<'a> {
    /// Boots the lab host, and routes the pool's subnet to it from each control plane.
    pub fn boot(lab: &'a Lab, control_planes: &[&Host<'_>]) -> Self {
        let host = lab.boot("crowd", 50);
        let signing_request = host.sh(&format!(
            r"cd /root
              ip route add local {SUBNET} dev lo
              openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj / -keyout key -out crt 2>log
              cat crt key >pem
              printf 'listen callback\n timeout client 5s\n bind :10290 ssl crt /root/pem\n' >haproxy.cfg
              systemd-run -q haproxy -f /root/haproxy.cfg
              openssl req -new -key key -subj / -outform DER | od -An -vtx1 | tr -d ' \n'"
        ));
        host.wait_until("ss -Hltn sport = 10290 | grep .");
        for control_plane in control_planes {
            control_plane.sh(&format!("ip route add {SUBNET} via {}", host.address()));
        }
        Self { host, signing_request }
    }

    /// Sends the requests with the pool's credential, `concurrency` at a time, and returns the replies in their order.
    ///
    /// Like the agent, it repeats a request that cannot be served yet.
    pub fn send(&self, requests: &[Request], concurrency: usize) -> Vec<Reply> {
        let credential = format!("cert {AGENT_PKI}/enrolment.crt\nkey {AGENT_PKI}/enrolment.key");
        self.run_curl(requests, concurrency, |host_index| {
            let machine_id = format!("{host_index:032}");
            let body =
                json!({"addresses": [address(host_index)], "signingRequest": self.signing_request, "machineId": machine_id});
            (credential.clone(), body)
        })
    }

    /// Checks each host in with a control plane, with the certificate from its reply to `/v1/enrol`.
    pub fn check_in(&self, enrolled: &[(usize, String)], control_plane: u8, concurrency: usize) -> Vec<Reply> {
        let mut requests = Vec::new();
        for (host_index, reply) in enrolled {
            let reply: Json = serde_json::from_str(reply).unwrap();
            let chain = reply["granted"].as_str().unwrap();
            self.host.lab.write(&format!("certificates/{host_index}"), chain);
            requests.push(Request {
                host_index: *host_index,
                control_plane,
                route: "hello",
            });
        }
        self.run_curl(&requests, concurrency, |index| {
            let ids = json!({
                "boot": format!("b{index:031}"),
                "hostName": format!("crowd-{index:012}"),
                "machineId": format!("{index:032}"),
                "productUuid": format!("{index:036}"),
                "mac": format!("{index:012}"),
            });
            let credential = format!("cert /lab/share/certificates/{index}\nkey /root/key");
            (credential, json!({"machine": ids}))
        })
    }

    /// `describe` returns curl's options for a host's client certificate, and the body of its request.
    fn run_curl(
        &self,
        requests: &[Request],
        concurrency: usize,
        describe: impl Fn(usize) -> (String, Json),
    ) -> Vec<Reply> {
        let mut sections = Vec::new();
        for (number, request) in requests.iter().enumerate() {
            let (credential, body) = describe(request.host_index);
            sections.push(format!(
                "url https://10.77.0.{}:10290/v1/{}
interface {}
cacert {AGENT_PKI}/ca.crt
{credential}
data {body}
header Connection:close
retry 100
retry-delay 1
output /run/replies/{number}
write-out \"{number} %{{http_code}}\\n\"
",
                request.control_plane,
                request.route,
                address(request.host_index)
            ));
        }
        self.host.lab.write("requests", sections.join("next\n"));

        let output = self.host.sh(&format!(
            r#"rm -rf /run/replies; mkdir /run/replies
               curl -sS -Z --parallel-immediate --parallel-max {concurrency} -K /lab/share/requests | sort -n |
                 while read -r number status; do echo "$status $(</run/replies/$number)"; done"#
        ));
        let parse = |line: &str| {
            let (status, body) = line.split_once(' ').unwrap();
            (status.parse().unwrap(), body.to_owned())
        };
        let replies: Vec<_> = output.lines().map(parse).collect();
        assert_eq!(replies.len(), requests.len(), "{output}");
        replies
    }
}
