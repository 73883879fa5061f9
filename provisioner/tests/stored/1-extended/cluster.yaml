apiVersion: joinwright/v1
name: stored
kubernetes:
  version: 1.34.3
  virtualIP: 198.51.100.10
  bootstrapToken: true
network:
  nodeSubnets: [198.51.100.0/24]
  adminSubnets: [192.0.2.0/24]
  cni: {name: flannel, install: true, manifest: flannel.yaml}
addons: ["http://127.0.0.1:18080/addon.yaml"]
files:
  - {path: /etc/motd, source: motd, mode: 0644}
  - {path: /etc/audit/policy.yaml, content: "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}"}
kubeletExtraArgs: {v: 2}
converge: {workerBatchSize: 3, deleteEmptyDirData: true}
agent:
  source: {url: "https://files.example/agent", sha256: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef}
pki: {validity: 36500d, caValidity: 36500d}
cloudInit: {embedKeys: true}
kubeadm:
  ignorePreflightErrors: [NumCPU]
  clusterConfiguration: {apiServer: {extraArgs: {audit-policy-file: /etc/audit/policy.yaml}}}
  kubeletConfiguration: {serverTLSBootstrap: true, mergeDefaultEvictionSettings: true}
  kubeProxyConfiguration: {mode: ipvs}
nodes:
  - {name: cp1, address: 198.51.100.11, roles: [control-plane]}
  - name: w1
    address: 198.51.100.21
    roles: [worker]
    labels: {node-restriction.kubernetes.io/zone: a}
    taints: ["gpu=true:NoSchedule"]
    kubeletConfiguration: {cpuManagerPolicy: static, reservedSystemCPUs: "0"}
    kubeletExtraArgs: {v: 3}
pools:
  - name: web
    subnet: 198.51.100.128/25
    labels: {node-restriction.kubernetes.io/zone: b}
    taints: ["web=true:NoSchedule"]
    kubeletConfiguration: {maxPods: 50}
    kubeletExtraArgs: {v: 4}
    maxNodes: 20
    removeSilentAfter: 2h
    credentialVersion: 2
    closed: false
