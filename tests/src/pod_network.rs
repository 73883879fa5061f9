//! Sets up a pod network by hand, because the test hosts cannot pull a CNI's images, and tests it with pods.
//!
//! The network imitates Flannel's: each node has a bridge, and IPv4 between nodes goes over VXLAN. IPv6 is routed.

use serde_json::json;

use crate::Host;

impl Host<'_> {
    /// Gives the nodes a pod network, and waits until they are Ready. Call it on a host that has kubectl.
    pub fn set_up_pod_network(&self, nodes: &[&Host<'_>]) {
        let subnets_by_node: Vec<_> = nodes.iter().map(|node| wait_for_pod_subnets(self, node)).collect();

        for (node, own_subnets) in nodes.iter().zip(&subnets_by_node) {
            write_cni_config(node, own_subnets);
            create_vxlan_link(node, &own_subnets[0]);

            for (peer, peer_subnets) in nodes.iter().zip(&subnets_by_node) {
                if peer.name == node.name {
                    continue;
                }
                for subnet in peer_subnets {
                    add_route(node, subnet, peer);
                }
            }
        }

        for node in nodes {
            let name = &node.name;
            self.wait_until(&format!("kubectl wait --for=condition=Ready --timeout=30s node/{name}"));
        }
    }

    /// Creates a pod on `node`, unless it exists. On port 8080, the pod serves a page that names its node.
    #[track_caller]
    pub fn start_web_server_pod(&self, pod: &str, node: &Host<'_>) {
        let node_name = &node.name;
        let overrides = json!({"spec": {"nodeName": node_name, "terminationGracePeriodSeconds": 0}});
        let serve_page = format!("echo from {node_name} >/page; exec /bin/busybox httpd -f -p 8080 -h /");
        // The pause image of the test hosts is busybox, so it can also be the web server.
        let create_pod = format!(
            "kubectl run {pod} --image registry.k8s.io/pause:3.10.1 --overrides '{overrides}' \
             --command -- /bin/busybox sh -c '{serve_page}'"
        );
        self.wait_until(&format!("kubectl get pod {pod} || {create_pod}"));
    }

    /// Asserts that a pod on the node `from` can fetch a page from a pod on the node `to`, at each address of that pod.
    /// Call it on a host that has kubectl.
    #[track_caller]
    pub fn assert_pods_talk(&self, from: &Host<'_>, to: &Host<'_>) {
        self.start_web_server_pod("client", from);
        self.start_web_server_pod("server", to);
        self.wait_until("kubectl wait --for=condition=Ready --timeout=30s pod/client pod/server");

        let addresses = self.sh("kubectl get pod server -o 'jsonpath={.status.podIPs[*].ip}'");
        for address in addresses.split(' ') {
            let url = if is_ipv6(address) {
                format!("http://[{address}]:8080/page")
            } else {
                format!("http://{address}:8080/page")
            };
            let page = self.wait_until(&format!("kubectl exec client -- /bin/busybox wget -q -O - '{url}'"));
            assert_eq!(page, format!("from {}", to.name));
        }

        self.sh("kubectl delete pod client server");
    }
}

/// Waits until Kubernetes has assigned pod subnets to `node`, and returns them.
fn wait_for_pod_subnets(admin: &Host<'_>, node: &Host<'_>) -> Vec<String> {
    let name = &node.name;
    // `grep /` fails for as long as the list of CIDRs is empty.
    let subnets = admin.wait_until(&format!(
        "kubectl get node {name} -o 'jsonpath={{.spec.podCIDRs[*]}}' | grep /"
    ));
    subnets.split(' ').map(str::to_owned).collect()
}

/// Configures the CNI's bridge plugin to give pods addresses in `subnets`.
fn write_cni_config(node: &Host<'_>, subnets: &[String]) {
    let ranges: Vec<_> = subnets.iter().map(|subnet| json!([{"subnet": subnet}])).collect();
    let config = json!({
        "cniVersion": "1.0.0",
        "name": "lab",
        "plugins": [{
            "type": "bridge",
            "bridge": "cni0",
            "isDefaultGateway": true,
            "mtu": 1450,
            "ipam": {"type": "host-local", "ranges": ranges},
        }],
    });
    node.sh(&format!(
        "mkdir -p /etc/cni/net.d && echo '{config}' >/etc/cni/net.d/10-lab.conflist"
    ));
}

/// Creates the link flannel.1 anew, with the first address of the node's pod subnet.
fn create_vxlan_link(node: &Host<'_>, subnet: &str) {
    let mac = vxlan_mac(node);
    let node_address = node.address();
    let link_address = first_address(subnet);
    node.sh(&format!(
        "ip link del flannel.1 2>/dev/null || true
         ip link add flannel.1 address {mac} up type vxlan id 1 dstport 8472 local {node_address} dev eth0 nolearning
         ip addr add {link_address}/32 dev flannel.1"
    ));
}

/// Makes `node` send the traffic for the pod subnet `subnet` to `peer`.
fn add_route(node: &Host<'_>, subnet: &str, peer: &Host<'_>) {
    if is_ipv6(subnet) {
        node.sh(&format!("ip route replace {subnet} via fd00:77::{}", peer.number));
        return;
    }

    let gateway = first_address(subnet);
    let peer_mac = vxlan_mac(peer);
    let peer_address = peer.address();
    node.sh(&format!(
        "ip neigh add {gateway} lladdr {peer_mac} dev flannel.1
         bridge fdb add {peer_mac} dev flannel.1 dst {peer_address}
         ip route add {subnet} via {gateway} dev flannel.1 onlink"
    ));
}

/// Returns the MAC address of a node's link flannel.1.
fn vxlan_mac(node: &Host<'_>) -> String {
    format!("02:f1:00:00:00:{:02x}", node.number)
}

/// Returns a subnet's address without the prefix length.
fn first_address(subnet: &str) -> &str {
    subnet.split('/').next().unwrap()
}

fn is_ipv6(address_or_subnet: &str) -> bool {
    address_or_subnet.contains(':')
}
