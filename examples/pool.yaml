# One control plane, and up to 20 workers that get their addresses from DHCP. See docs/pools.md.
apiVersion: joinwright/v1
name: pooled
kubernetes:
  version: 1.34.3
nodes:
  - {name: cp1, address: 198.51.100.11, roles: [control-plane]}
pools:
  - name: web
    subnet: 198.51.100.0/24
    maxNodes: 20
    removeSilentAfter: 6h
    labels: {node-role.kubernetes.io/web: ""}
    taints: [tier=web:PreferNoSchedule]
