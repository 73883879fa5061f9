# One file for the whole cluster. Edit it, then run `joinwright validate` and `joinwright render` on it.
# `joinwright schema` prints a JSON Schema for your editor.
apiVersion: joinwright/v1
name: my-cluster

kubernetes:
  version: 1.34.3
  # Several control planes need one address in front of them: a load balancer or a virtual address.
  # The first render fixes the endpoint, so set it now if you will add control planes later.
  # endpoint: api.my-cluster.example:6443
  # To run `kubeadm join` by hand, in place of `joinwright-agent bootstrap`:
  # bootstrapToken: true

network:
  # The subnets that hold the nodes. With these, adding a node does not change every bundle.
  nodeSubnets: [198.51.100.0/24]
  # Neither may overlap a network that the nodes use. For dual stack, list one per IP family.
  podSubnet: 10.244.0.0/16
  serviceSubnet: 10.96.0.0/12
  # The plugin that you will install: flannel, calico, calico-etcd, cilium or none.
  cni: flannel

# Put in your own addresses before the first render, which writes the endpoint and the subnets into a lock file.
# Roles: control-plane, worker and etcd. A node with the role etcd runs it under systemd;
# if no node has it, kubeadm runs etcd on the control planes.
nodes:
  - {name: cp1, address: 198.51.100.11, roles: [control-plane]}
  - {name: w1, address: 198.51.100.21, roles: [worker]}
  - {name: w2, address: 198.51.100.22, roles: [worker], labels: {disk: ssd}}

# `apply` opens each host's firewall to the cluster. List who else may call, such as your workstation.
# firewall:
#   extraPorts:
#     - {port: 6443, from: [192.0.2.0/24], roles: [control-plane]}
#     - {port: 10290, from: [192.0.2.0/24]}      # for `joinwright status`

# For Ansible: how to log in. For Ansible and cloud-init: where the agent's program lies.
# ssh: {user: ops, keyFile: ~/.ssh/id_ed25519}
# agent:
#   source: {url: "https://files.example/joinwright-agent", sha256: ITS-SHA256}

# `bootstrap` installs what a host lacks of containerd, Kubernetes and etcd. For prepared images:
# packages: false

# Merged over the rendered kubeadm configs.
# kubeadm:
#   clusterConfiguration:
#     apiServer:
#       extraArgs: {audit-log-maxage: 30}
#   kubeletConfiguration: {maxPods: 150}
