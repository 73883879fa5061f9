# etcd is managed without joinwright, and its client certificate is already on the control planes.
# Cilium replaces kube-proxy, so kubeadm skips that add-on.
apiVersion: joinwright/v1
name: external
kubernetes:
  version: 1.34.3
  endpoint: api.external.example:6443
network:
  cni: cilium
etcd:
  mode: external
  endpoints: [https://198.51.100.5:2379, https://198.51.100.6:2379, https://198.51.100.7:2379]
  caFile: /etc/ssl/etcd/ca.crt
  certFile: /etc/ssl/etcd/client.crt
  keyFile: /etc/ssl/etcd/client.key
nodes:
  - {name: cp1, address: 198.51.100.11, roles: [control-plane]}
  - {name: cp2, address: 198.51.100.12, roles: [control-plane]}
  - {name: w1, address: 198.51.100.21, roles: [worker]}
kubeadm:
  skipPhases: [addon/kube-proxy]
