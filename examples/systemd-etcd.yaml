# Three control planes that also run etcd as a systemd service, and one worker.
apiVersion: joinwright/v1
name: demo
kubernetes:
  version: 1.34.3
  endpoint: api.demo.example:6443
network:
  nodeSubnets: [198.51.100.0/24]
  cni: flannel
etcd:
  version: 3.5.30
  snapshots: {interval: 6h, keep: 28}
  settings:
    quota-backend-bytes: 4294967296
nodes:
  - {name: cp1, address: 198.51.100.11, roles: [control-plane, etcd]}
  - {name: cp2, address: 198.51.100.12, roles: [control-plane, etcd]}
  - {name: cp3, address: 198.51.100.13, roles: [control-plane, etcd]}
  - {name: w1, address: 198.51.100.21, roles: [worker], labels: {disk: ssd}}
