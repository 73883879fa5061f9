# One file for the whole cluster. Edit it, then run `joinwright validate` and `joinwright render` on it.
# `joinwright schema` prints a JSON Schema for your editor.
apiVersion: joinwright/v1
name: my-cluster

kubernetes:
  version: 1.34.3
  # Several control planes need one address in front of them: a load balancer or a virtual address.
  # The endpoint cannot change after the first render, so set it now if you will add control planes later.
  # endpoint: api.my-cluster.example:6443
  # To join nodes with `kubeadm join` by hand, instead of `joinwright-agent bootstrap`:
  # bootstrapToken: true

network:
  # The subnets that hold the nodes' addresses. Without them, adding a node changes every node's bundle.
  nodeSubnets: [198.51.100.0/24]
  # These two must not overlap a network that the nodes use. For dual stack, give each one subnet per IP family.
  podSubnet: 10.244.0.0/16
  serviceSubnet: 10.96.0.0/12
  # The CNI plugin that you will install: flannel, calico, calico-etcd, cilium or none.
  cni: flannel

# Put in your own addresses before the first render. It records the endpoint and the pod and service subnets in a
# lock file, and they cannot change after that.
# Roles: control-plane, worker and etcd. A node with the role etcd runs etcd as a systemd service.
# If no node has that role, kubeadm runs etcd on the control planes.
nodes:
  - {name: cp1, address: 198.51.100.11, roles: [control-plane]}
  - {name: w1, address: 198.51.100.21, roles: [worker]}
  - {name: w2, address: 198.51.100.22, roles: [worker], labels: {disk: ssd}}

# The agent opens each host's firewall to the other nodes. List any other addresses that may connect, such as
# your workstation's.
# firewall:
#   extraPorts:
#     - {port: 6443, from: [192.0.2.0/24], roles: [control-plane]}
#     - {port: 10290, from: [192.0.2.0/24]}      # for `joinwright status`

# How Ansible logs in to the hosts.
# ssh: {user: ops, keyFile: ~/.ssh/id_ed25519}

# Where Ansible and cloud-init download joinwright-agent.
# agent:
#   source: {url: "https://files.example/joinwright-agent", sha256: ITS-SHA256}

# `joinwright-agent bootstrap` installs containerd, Kubernetes and etcd where they are missing.
# If your images have them already:
# packages: false

# Settings to merge into the kubeadm configs that joinwright renders.
# kubeadm:
#   clusterConfiguration:
#     apiServer:
#       extraArgs: {audit-log-maxage: 30}
#   kubeletConfiguration: {maxPods: 150}
