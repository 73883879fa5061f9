# One file for the whole cluster. Edit it, then run `joinwright validate` and `joinwright render` on it.
# `joinwright schema` prints a JSON Schema for your editor.
apiVersion: joinwright/v1
name: my-cluster

kubernetes:
  version: 1.34.3
  # Several control planes need one address in front of them. It cannot change after the first render, so choose it
  # now if you will add control planes later. Name an unused address in their subnet, for keepalived to hold:
  # virtualIP: 198.51.100.10
  # Or your own load balancer:
  # endpoint: api.my-cluster.example:6443
  # To join nodes with `kubeadm join` by hand, instead of `joinwright-agent bootstrap`:
  # bootstrapToken: true

network:
  # The subnets that hold the nodes' addresses. Without them, adding a node changes every node's bundle.
  nodeSubnets: [198.51.100.0/24]
  # The hosts' firewalls let these addresses reach the API servers and the agents. Put your workstation's here.
  adminSubnets: [192.0.2.0/24]
  # These two must not overlap a network that the nodes use. For dual stack, give each one subnet per IP family.
  podSubnet: 10.244.0.0/16
  serviceSubnet: 10.96.0.0/12
  # The CNI plugin: flannel, calico, calico-etcd, cilium or none. `bootstrap` can install the first two.
  cni: {name: flannel, install: true}

# Put in your own addresses before the first render. It records the endpoint and the pod and service subnets in a
# lock file, and they cannot change after that.
# Roles: control-plane, worker and etcd. A node with the role etcd runs etcd as a systemd service.
# If no node has that role, kubeadm runs etcd on the control planes.
nodes:
  - {name: cp1, address: 198.51.100.11, roles: [control-plane]}
  - {name: w1, address: 198.51.100.21, roles: [worker]}
  - {name: w2, address: 198.51.100.22, roles: [worker], labels: {disk: ssd}}

kubeadm:
  kubeletConfiguration:
    # The cluster's CA signs the kubelets' certificates, so that metrics-server can verify them.
    serverTLSBootstrap: true
  # clusterConfiguration:
  #   apiServer:
  #     extraArgs: {audit-policy-file: /etc/kubernetes/audit.yaml, audit-log-path: "-"}

# Files for the hosts. One that a flag of the control plane names is also mounted into that pod.
# files:
#   - {path: /etc/kubernetes/audit.yaml, source: audit.yaml, mode: "0644"}

# Manifests to apply once the cluster is up, each a path or a URL.
# addons: [metrics-server.yaml]

# The agent opens each host's firewall to the cluster. List any other port, and who may connect to it.
# firewall:
#   extraPorts:
#     - {port: 30080, from: [203.0.113.0/24]}

# How Ansible logs in to the hosts.
# ssh: {user: ops, keyFile: ~/.ssh/id_ed25519}

# Where Ansible and cloud-init download joinwright-agent.
# agent:
#   source: {url: "https://files.example/joinwright-agent", sha256: ITS-SHA256}

# `joinwright-agent bootstrap` installs containerd, Kubernetes and etcd where they are missing.
# If your images have them already:
# packages: false
