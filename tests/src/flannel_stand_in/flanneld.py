"""Does on a lab host what flanneld does with its VXLAN backend, from the same settings.

It writes the CNI config, creates the link flannel.1, masquerades what leaves the pod subnet, and keeps a route to each
other node's pods. It knows only IPv4.
"""

import json
import os
import ssl
import subprocess
import time
import urllib.request
from pathlib import Path

NET_CONF = json.loads(os.environ["NET_CONF"])
OWN_ADDRESS = os.environ["FLANNELD_IFACE"]
MTU = NET_CONF["Backend"].get("MTU", 1500) - 50


def run(command: str) -> None:
    subprocess.run(command, shell=True, check=True)


def mac_of(address: str) -> str:
    return f"02:f1:00:00:00:{int(address.split('.')[-1]):02x}"


def read_pod_subnets() -> dict[str, str]:
    """Returns each Node's pod subnet, by its address."""
    request = urllib.request.Request(
        f"https://{os.environ['KUBERNETES_SERVICE_HOST']}/api/v1/nodes",
        headers={"Authorization": f"Bearer {os.environ['TOKEN']}"},
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=os.environ["CA"])
    with urllib.request.urlopen(request, context=context, timeout=5) as reply:
        nodes = [node for node in json.load(reply)["items"] if "podCIDR" in node["spec"]]
    return {node["status"]["addresses"][0]["address"]: node["spec"]["podCIDR"] for node in nodes}


def set_up_this_node(subnet: str) -> None:
    pods = NET_CONF["Network"]
    run(f"""set -e
        ip link del flannel.1 2>/dev/null || true
        ip link add flannel.1 address {mac_of(OWN_ADDRESS)} mtu {MTU} up \
          type vxlan id 1 dstport 8472 local {OWN_ADDRESS} dev eth0 nolearning
        ip addr add {subnet.split("/")[0]}/32 dev flannel.1
        nft 'table ip flannel {{ chain postrouting {{ type nat hook postrouting priority srcnat
          ip saddr {pods} ip daddr != {pods} masquerade; }}; }}'""")
    delegate = json.loads(os.environ["CNI_CONF"])["plugins"][0]["delegate"]
    ipam = {"type": "host-local", "ranges": [[{"subnet": subnet}]]}
    bridge = {"type": "bridge", "bridge": "cni0", "mtu": MTU, "ipam": ipam, **delegate}
    config = Path("/etc/cni/net.d/10-flannel.conflist")
    config.parent.mkdir(parents=True, exist_ok=True)
    config.with_suffix(".new").write_text(json.dumps({"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]}))
    config.with_suffix(".new").rename(config)


def add_route(address: str, subnet: str) -> None:
    gateway = subnet.split("/")[0]
    run(f"""set -e
        ip neigh replace {gateway} lladdr {mac_of(address)} dev flannel.1
        bridge fdb replace {mac_of(address)} dev flannel.1 dst {address}
        ip route replace {subnet} via {gateway} dev flannel.1 onlink""")


def main() -> None:
    done: dict[str, str] = {}
    while True:
        try:
            subnets = read_pod_subnets()
        except OSError:
            subnets = {}
        if OWN_ADDRESS in subnets:
            if not done:
                set_up_this_node(subnets[OWN_ADDRESS])
            for address, subnet in subnets.items() - done.items():
                if address != OWN_ADDRESS:
                    add_route(address, subnet)
            done = subnets
        time.sleep(2)


main()
