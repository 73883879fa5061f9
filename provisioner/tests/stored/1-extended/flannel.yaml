apiVersion: v1
kind: ConfigMap
metadata: {name: kube-flannel-cfg}
data:
  cni-conf.json: '{"plugins": [{"type": "flannel", "delegate": {}}]}'
  net-conf.json: '{"Network": "192.0.2.0/24", "EnableNFTables": true, "Backend": {"Type": "vxlan"}}'
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-flannel-ds}
spec: {template: {spec: {containers: [{name: kube-flannel, args: [--kube-subnet-mgr]}]}}}
