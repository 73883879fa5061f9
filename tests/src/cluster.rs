//! The steps that make lab hosts a cluster, as a user would take them.

use crate::{FORMING, Host, Lab, MACHINE, Ran};

pub const KUBERNETES: &str = "1.34.3";
pub const ENDPOINT: &str = "api.lab.test:6443";
pub(crate) const ENDPOINT_IN_HOSTS: &str = "10.77.0.10 api.lab.test";

/// A cluster file for the lab. A node is its name, its number, and the rest of its map.
///
/// No registry is in reach, so there is no CoreDNS. The disk and the conntrack table are the machine's.
pub fn cluster_file(nodes: &[(&str, u8, &str)]) -> String {
    let node =
        |(name, number, rest): &(&str, u8, &str)| format!("  - {{name: {name}, address: 10.77.0.{number}, {rest}}}\n");
    let etcd = std::fs::read_to_string(crate::lab::lab_build().join("etcd-version"))
        .expect("the lab is not built: use tests/run");
    let is_stacked = nodes.iter().all(|(.., rest)| !rest.contains("etcd"));
    let stacked = if is_stacked {
        format!(
            "  clusterConfiguration: {{etcd: {{local: {{imageTag: {}-0}}}}}}\n",
            etcd.trim()
        )
    } else {
        String::new()
    };
    format!(
        "apiVersion: joinwright/v1
name: lab
kubernetes: {{version: {KUBERNETES}, endpoint: {ENDPOINT}}}
network: {{cni: flannel}}
kubeadm:
  skipPhases: [addon/coredns]
  kubeletConfiguration: {{evictionHard: {{nodefs.available: 100Mi}}, imageGCHighThresholdPercent: 100}}
  kubeProxyConfiguration: {{mode: nftables, conntrack: {{maxPerCore: 0}}}}
{stacked}nodes:
{}",
        nodes.iter().map(node).collect::<String>()
    )
}

/// The same file, for hosts that run `kubeadm join` by hand.
pub fn with_token(cluster_file: &str) -> String {
    cluster_file.replace("kubernetes: {", "kubernetes: {bootstrapToken: true, ")
}

impl Lab {
    /// HAProxy at the endpoint, in front of the hosts with these numbers. It has a working kubectl too.
    pub fn balancer(&self, control_planes: &[u8]) -> Host<'_> {
        let host = self.boot("lb", 10);
        let server = |number: &u8| {
            format!(
                "  server cp{number} 10.77.0.{number}:6443 check inter 2s fastinter 500ms downinter 500ms rise 1 fall 2\n"
            )
        };
        // Without `timeout check`, a busy API server that takes longer than `inter` counts as down.
        let config = format!(
            "defaults\n  mode tcp\n  timeout connect 2s\n  timeout check 10s\n  timeout client 1h\n  timeout server 1h\n  retries 3\n  option redispatch\n\
             listen api\n  bind :6443\n  option httpchk GET /readyz\n  default-server check-ssl verify none\n{}",
            control_planes.iter().map(server).collect::<String>()
        );
        self.write("haproxy.cfg", config);
        self.write(
            "kubeconfig",
            self.joinwright(&["kubeconfig", "cluster.yaml"]).exits(0).stdout,
        );
        host.sh("install -D /lab/share/kubeconfig /root/.kube/config
                 cp /lab/share/haproxy.cfg /etc/haproxy/ && systemctl enable --now haproxy");
        host
    }
}

impl Host<'_> {
    /// In place of a registry.
    pub fn import_images(&self) {
        let is_control_plane = self
            .run(&format!("test -e {}/files/etc/kubernetes/pki/ca.key", self.bundle()))
            .code
            == Some(0);
        let role = if is_control_plane { "control-plane" } else { "worker" };
        let label = format!("lab load_images {}", self.name);
        self.lab.control(label, &["load_images", &self.name, role]).exits(0);
    }

    pub fn bootstrap(&self, arguments: &str) -> Ran {
        self.agent(&format!("bootstrap {} {arguments}", self.bundle()))
    }

    /// What the last bootstrap has left.
    pub fn result(&self) -> serde_json::Value {
        self.run("cat /var/lib/joinwright/result.json").json()
    }

    /// The value of one of the service's metrics.
    pub fn metric(&self, name: &str) -> f64 {
        self.wait_until(&format!(
            "curl -fsS localhost:10291/metrics | grep -oP '^joinwright_{name} \\K.*'"
        ))
        .parse()
        .unwrap()
    }

    /// Runs kubeadm on the rendered config, with a clean check before and after. `check_flags` are those checks'.
    #[track_caller]
    pub fn kubeadm(&self, verb: &str, config: &str, check_flags: &str) {
        self.check_when_settled_with(check_flags).allowing(MACHINE).is_clean();
        self.import_images();
        self.sh(&format!("kubeadm {verb} --config /etc/kubernetes/{config}"));
        self.check_when_settled_with(check_flags)
            .allowing(MACHINE)
            .allowing(FORMING)
            .is_clean();
    }

    #[track_caller]
    pub fn found(&self, check_flags: &str) {
        self.kubeadm("init", "kubeadm.yaml", check_flags);
    }

    #[track_caller]
    pub fn join(&self, check_flags: &str) {
        self.kubeadm("join", "kubeadm.yaml", check_flags);
    }

    /// etcdctl with the bundle's client certificate, against the members with these numbers.
    pub fn etcdctl(members: &[u8], arguments: &str) -> String {
        let endpoints: Vec<_> = members
            .iter()
            .map(|number| format!("https://10.77.0.{number}:2379"))
            .collect();
        let pki = "/etc/joinwright/etcd";
        format!(
            "etcdctl --cacert {pki}/ca.crt --cert {pki}/client.crt --key {pki}/client.key --endpoints {} {arguments}",
            endpoints.join(",")
        )
    }

    /// From a host with kubectl: gives the nodes a pod network, and waits for Ready. IPv4 goes over VXLAN, as with Flannel.
    pub fn connect_pods(&self, nodes: &[&Host<'_>]) {
        let subnets_of = |node: &Host<'_>| {
            let script = format!(
                "kubectl get node {} -o 'jsonpath={{.spec.podCIDRs[*]}}' | grep /",
                node.name
            );
            self.wait_until(&script)
                .split(' ')
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let subnets: Vec<_> = nodes.iter().map(|node| subnets_of(node)).collect();
        for (node, own) in nodes.iter().zip(&subnets) {
            let config = serde_json::json!({"cniVersion": "1.0.0", "name": "lab", "plugins": [{
                "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "mtu": 1450,
                "ipam": {"type": "host-local", "ranges": own.iter().map(|subnet| [serde_json::json!({"subnet": subnet})]).collect::<Vec<_>>()},
            }]});
            node.sh(&format!(
                "mkdir -p /etc/cni/net.d && echo '{config}' >/etc/cni/net.d/10-lab.conflist"
            ));
            let mac = |host: &Host<'_>| format!("02:f1:00:00:00:{:02x}", host.number);
            let first_of = |subnet: &str| subnet.split('/').next().unwrap().to_owned();
            node.sh(&format!(
                "ip link del flannel.1 2>/dev/null || true
                 ip link add flannel.1 address {} up type vxlan id 1 dstport 8472 local {} dev eth0 nolearning
                 ip addr add {}/32 dev flannel.1",
                mac(node),
                node.address(),
                first_of(&own[0])
            ));
            for (other, theirs) in nodes.iter().zip(&subnets).filter(|(other, _)| other.name != node.name) {
                for subnet in theirs {
                    let (via, mac, address) = (first_of(subnet), mac(other), other.address());
                    node.sh(&if subnet.contains(':') {
                        format!("ip route replace {subnet} via fd00:77::{}", other.number)
                    } else {
                        format!(
                            "ip neigh add {via} lladdr {mac} dev flannel.1; bridge fdb add {mac} dev flannel.1 dst {address}
                             ip route add {subnet} via {via} dev flannel.1 onlink"
                        )
                    });
                }
            }
        }
        for node in nodes {
            self.wait_until(&format!(
                "kubectl wait --for=condition=Ready --timeout=30s node/{}",
                node.name
            ));
        }
    }

    /// From a host with kubectl: a pod on one node fetches a page from a pod on another, at each of its addresses.
    #[track_caller]
    pub fn assert_pods_talk(&self, from: &Host<'_>, to: &Host<'_>) {
        for (name, node) in [("client", from), ("server", to)] {
            let spec = serde_json::json!({"spec": {"nodeName": node.name, "terminationGracePeriodSeconds": 0}});
            let serve = format!(
                "/bin/busybox sh -c 'echo from {} >/page; exec /bin/busybox httpd -f -p 8080 -h /'",
                node.name
            );
            self.wait_until(&format!(
                "kubectl get pod {name} || kubectl run {name} --image registry.k8s.io/pause:3.10.1 --overrides '{spec}' --command -- {serve}"
            ));
        }
        self.wait_until("kubectl wait --for=condition=Ready --timeout=30s pod/client pod/server");
        for address in self
            .sh("kubectl get pod server -o 'jsonpath={.status.podIPs[*].ip}'")
            .split(' ')
        {
            let host = if address.contains(':') {
                format!("[{address}]")
            } else {
                address.to_owned()
            };
            let page = self.wait_until(&format!(
                "kubectl exec client -- /bin/busybox wget -q -O - 'http://{host}:8080/page'"
            ));
            assert_eq!(page, format!("from {}", to.name));
        }
        self.sh("kubectl delete pod client server");
    }
}
