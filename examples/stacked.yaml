# No node has the role etcd, so kubeadm runs a stacked etcd on the control planes.
# This example also shows a virtual address, another image repository, extra ports, settings that nodes share, and
# kubeadm overrides.
apiVersion: joinwright/v1
name: stacked
kubernetes:
  version: 1.34.3
  virtualIP: 198.51.100.10
  imageRepository: mirror.example:5000/k8s
  extraSANs: [api.stacked.example]
network:
  nodeSubnets: [198.51.100.0/24]
  adminSubnets: [192.0.2.0/24]
  cni: {name: calico, encapsulation: vxlan}
firewall:
  extraPorts:
    - 9100
    - {port: 30080, from: [203.0.113.0/24], roles: [worker]}
# Top-level keys that start with x- are ignored, so they can hold YAML anchors.
x-gpu: &gpu
  roles: [worker]
  labels: {gpu: true, driver: 570.10}
  taints: ["gpu=true:NoSchedule"]
  kubeletConfiguration: {maxPods: 30}
nodes:
  - {name: cp1, address: 198.51.100.11, roles: [control-plane]}
  - {name: cp2, address: 198.51.100.12, roles: [control-plane]}
  - {name: cp3, address: 198.51.100.13, roles: [control-plane]}
  - {<<: *gpu, name: gpu1, address: 198.51.100.31}
  - {<<: *gpu, name: gpu2, address: 198.51.100.32}
kubeadm:
  clusterConfiguration:
    apiServer:
      extraArgs: {audit-log-maxage: 30}
  kubeletConfiguration:
    systemReserved: {cpu: 1, memory: 1Gi}
  kubeProxyConfiguration:
    mode: ipvs
