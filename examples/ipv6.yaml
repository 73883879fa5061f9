# A cluster with IPv6 only. The control plane also has the role worker, so it runs ordinary pods too.
apiVersion: joinwright/v1
name: ipv6
kubernetes:
  version: 1.34.3
network:
  podSubnet: fd00:10:244::/56
  serviceSubnet: fd00:10:96::/112
  cni: calico
nodes:
  - {name: cp1, address: "2001:db8::11", roles: [control-plane, etcd, worker]}
  - {name: w1, address: "2001:db8::21", roles: [worker]}
