# etcd runs on three dedicated hosts, and Calico keeps its state in that etcd.
apiVersion: joinwright/v1
name: calico
kubernetes:
  version: 1.34.3
network:
  cni: {name: calico-etcd, mtu: 1440}
etcd:
  # calico-etcd requires this. Every worker gets an etcd credential, with which it can read every Secret.
  allowWorkerAccess: true
nodes:
  - {name: alpha, address: 198.51.100.5, roles: [etcd]}
  - {name: bravo, address: 198.51.100.6, roles: [etcd]}
  - {name: carol, address: 198.51.100.7, roles: [etcd], etcd: {dataDir: /mnt/ssd/etcd}}
  - {name: cp1, address: 198.51.100.11, roles: [control-plane]}
  - {name: w1, address: 198.51.100.21, roles: [worker]}
