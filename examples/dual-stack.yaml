# A cluster with both IPv4 and IPv6. The family of the first service subnet is the primary one.
apiVersion: joinwright/v1
name: dual-stack
kubernetes:
  version: 1.34.3
network:
  podSubnet: [10.244.0.0/16, "fd00:10:244::/56"]
  serviceSubnet: [10.96.0.0/12, "fd00:10:96::/112"]
  nodeSubnets: [198.51.100.0/24, "2001:db8::/64"]
nodes:
  - {name: cp1, address: [198.51.100.11, "2001:db8::11"], roles: [control-plane]}
  - {name: w1, address: [198.51.100.21, "2001:db8::21"], roles: [worker]}
