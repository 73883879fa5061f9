# Hosts that have only an operating system, and are behind a proxy.
# This example shows the settings for Ansible, for cloud-init and for installing packages.
apiVersion: joinwright/v1
name: bare
kubernetes:
  version: 1.34.3
  endpoint: api.bare.example:6443
network:
  nodeSubnets: [198.51.100.0/24]
nodes:
  - {name: cp1, address: 198.51.100.11, roles: [control-plane]}
  - {name: cp2, address: 198.51.100.12, roles: [control-plane]}
  - {name: cp3, address: 198.51.100.13, roles: [control-plane]}
  - {name: w1, address: 198.51.100.21, roles: [worker], ssh: {port: 2222}}
ssh:
  user: ops
  keyFile: ~/.ssh/id_ed25519
  jumpHost: bastion.bare.example
agent:
  # The URL at which you serve the agent's binary, and its checksum from the release's SHA256SUMS.
  source:
    url: https://files.bare.example/joinwright-agent-0.1.0-linux-x86_64
    sha256: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
proxy:
  http: http://proxy.bare.example:3128
  https: http://proxy.bare.example:3128
  noProxy: [.bare.example]
registryMirrors:
  registry.k8s.io: https://mirror.bare.example
packages:
  repositories:
    - pkgs.k8s.io
    # The RHEL family has no containerd package, so add Docker's repository.
    - rpm: https://download.docker.com/linux/rhel/$releasever/$basearch/stable
      key: https://download.docker.com/linux/rhel/gpg
cloudInit:
  bundleUrl: https://files.bare.example/bundles
  config:
    users:
      - name: ops
        sudo: ALL=(ALL) NOPASSWD:ALL
        ssh_authorized_keys: [ssh-ed25519 AAAA... ops]
