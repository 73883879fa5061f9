# Has the objects and the settings that joinwright edits in Flannel's manifest, but runs flanneld.py on the host's Python.
# Its subnet is deliberately wrong, so that pods get no network unless joinwright sets it.
{apiVersion: v1, kind: Namespace, metadata: {name: kube-flannel}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: list-nodes}
rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: list-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: list-nodes}
subjects: [{kind: ServiceAccount, name: default, namespace: kube-flannel}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-flannel-cfg, namespace: kube-flannel}
data:
  cni-conf.json: '{"plugins": [{"type": "flannel", "delegate": {"isDefaultGateway": true, "hairpinMode": true}}]}'
  net-conf.json: '{"Network": "192.0.2.0/24", "Backend": {"Type": "vxlan"}}'
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-flannel-ds, namespace: kube-flannel}
spec:
  selector: {matchLabels: {app: flannel}}
  template:
    metadata: {labels: {app: flannel}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 0
      volumes: [{name: host, hostPath: {path: /}}]
      containers:
        - name: kube-flannel
          image: registry.k8s.io/pause:3.10.1
          securityContext: {capabilities: {add: [NET_ADMIN]}}
          volumeMounts: [{name: host, mountPath: /host}]
          command:
            - /bin/busybox
            - sh
            - -c
            - >-
              cd /var/run/secrets/kubernetes.io/serviceaccount &&
              TOKEN=`busybox cat token` CA=`busybox cat ca.crt` PATH=/usr/sbin:/usr/bin:/bin
              exec /bin/busybox chroot /host /usr/bin/python3 -c "$PROGRAM"
          args: [--kube-subnet-mgr]
          env:
            - {name: NET_CONF, valueFrom: {configMapKeyRef: {name: kube-flannel-cfg, key: net-conf.json}}}
            - {name: CNI_CONF, valueFrom: {configMapKeyRef: {name: kube-flannel-cfg, key: cni-conf.json}}}
            - {name: PROGRAM, value: FLANNELD_PY}
