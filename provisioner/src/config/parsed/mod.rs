//! The cluster file as typed: each value is sound alone, but they may still contradict each other.

pub mod values;

use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::cni::{CniName, Encapsulation};
use joinwright_model::labels::{self, LabelKey, LabelValue, TaintEffect};
use joinwright_model::names::{ClusterName, EtcdMode, NodeName, Role};
use joinwright_model::net::{Endpoint, EtcdUrl};
use joinwright_model::paths::HostPath;
use joinwright_model::ports::{FirewallMode, Traffic};
use joinwright_model::versions::{EtcdVersion, Version};

use super::validate::{agent_source, cloud_init, packages, proxy, registries, ssh};
use crate::yaml::{Either, Field, FreeForm, List, Map, Required, Text, section};
use values::{
    AltName, ApiVersion, Caller, CheckInterval, ImageRepository, Interval, Keep, Label, MemberName, Metrics, Mtu,
    PortNumber, TlsFile, Token, Validity,
};

section! {
    File {
        /// The format of this file: joinwright/v1.
        "apiVersion" api_version: Required<ApiVersion>,
        /// The cluster's name.
        "name" name: Required<ClusterName>,
        /// It holds at least `version`, the Kubernetes release.
        "kubernetes" kubernetes: Required<Kubernetes>,
        /// Subnets and the network plugin.
        "network" network: Field<Network>,
        /// Who runs etcd, and how.
        "etcd" etcd: Field<Etcd>,
        /// Lifetimes of the certificates that joinwright issues.
        "pki" pki: Field<Pki>,
        /// What to do about the hosts' firewalls.
        "firewall" firewall: Field<Firewall>,
        /// The agent on each host.
        "agent" agent: Field<Agent>,
        /// Every host, in any order, each with `name`, `address` and `roles`.
        "nodes" nodes: Required<List<Node>>,
        /// Settings merged over the rendered kubeadm configs.
        "kubeadm" kubeadm: Field<Kubeadm>,
        /// How Ansible reaches the hosts.
        "ssh" ssh: Field<ssh::Typed>,
        /// The proxy for packages, images and downloads: a URL, or a map.
        "proxy" proxy: Field<Either<proxy::ProxyUrl, proxy::Typed>>,
        /// For containerd: a map from a registry, such as docker.io or _default, to its mirrors' URLs.
        "registryMirrors" registry_mirrors: Field<registries::Typed>,
        /// Where `bootstrap` gets the packages that a host lacks; false for prepared images.
        "packages" packages: Field<Either<bool, packages::Typed>>,
        /// What goes into the nodes' user-data; false for none.
        "cloudInit" cloud_init: Field<Either<bool, cloud_init::Typed>>,
    }

    Kubernetes {
        /// The Kubernetes release, such as 1.34.3.
        "version" version: Required<Version>,
        /// HOST:PORT at which every node reaches the API. Default with one control plane: its address.
        "endpoint" endpoint: Field<Endpoint>,
        /// The control plane that runs `kubeadm init`. Default: the first by name.
        "founder" founder: Field<NodeName>,
        /// The cluster was founded without joinwright: no node founds it, and its CAs are never made. Default: false.
        "adopted" adopted: Field<bool>,
        /// Renders a token, with which `kubeadm join` can be run by hand. `bootstrap` needs none. Default: false.
        "bootstrapToken" bootstrap_token: Field<bool>,
        /// Where the control plane's images come from. Default: registry.k8s.io.
        "imageRepository" image_repository: Field<ImageRepository>,
        /// More names and addresses for the API server's certificate.
        "extraSANs" extra_sans: Field<List<AltName>>,
    }

    Network {
        /// One subnet for pods per IP family. Default: 10.244.0.0/16 and fd00:10:244::/56.
        "podSubnet" pod_subnet: Field<List<IpNet>>,
        /// One subnet for Services per IP family. Default: 10.96.0.0/12 and fd00:10:96::/112.
        "serviceSubnet" service_subnet: Field<List<IpNet>>,
        /// The subnets that hold the nodes. Default, up to 100 nodes: their addresses.
        "nodeSubnets" node_subnets: Field<List<IpNet>>,
        /// The network plugin that you will install. Default: flannel.
        "cni" cni: Field<Either<CniName, Cni>>,
    }

    Cni {
        /// flannel, calico, calico-etcd, cilium or none.
        "name" name: Required<CniName>,
        /// How pod traffic travels between nodes. Default: as in the plugin's stock manifest.
        "encapsulation" encapsulation: Field<Encapsulation>,
        /// The MTU of pod interfaces. Default: the plugin works it out.
        "mtu" mtu: Field<Mtu>,
    }

    Etcd {
        /// systemd, stacked or external. Default: systemd if a node has the role etcd, else stacked.
        "mode" mode: Field<EtcdMode>,
        /// With systemd: the installed release, such as 3.5.30. `settings` are checked against it.
        "version" version: Field<EtcdVersion>,
        /// With systemd: the data directory. Default: /var/lib/etcd-data.
        "dataDir" data_dir: Field<HostPath>,
        /// With systemd: etcd's initial cluster token, which is no secret. Default: the cluster's name.
        "token" token: Field<Token>,
        /// With systemd: more settings for etcd.conf, by flag name.
        "settings" settings: Field<Map<Text>>,
        /// With external: the client URLs.
        "endpoints" endpoints: Field<List<EtcdUrl>>,
        /// With external: etcd's CA. A relative path is copied into the bundles; an absolute one lies on the nodes.
        "caFile" ca_file: Field<TlsFile>,
        /// With external: the client certificate, as for caFile.
        "certFile" cert_file: Field<TlsFile>,
        /// With external: the client key, as for caFile.
        "keyFile" key_file: Field<TlsFile>,
        /// Snapshots on a timer: true, false or a map. Default: true, unless etcd is external.
        "snapshots" snapshots: Field<Either<bool, Snapshots>>,
        /// Consent to giving workers an etcd credential, which calico-etcd needs.
        "allowWorkerAccess" allow_worker_access: Field<bool>,
    }

    Snapshots {
        /// The time between two. Default: 24h.
        "interval" interval: Field<Interval>,
        /// How many each host keeps. Default: 7.
        "keep" keep: Field<Keep>,
        /// The folder on each host. Default: /var/lib/joinwright/snapshots.
        "dir" dir: Field<HostPath>,
    }

    Pki {
        /// How long etcd and agent certificates last. Default: 365d.
        "validity" validity: Field<Validity>,
        /// How long a newly made CA lasts. Default: 3650d.
        "caValidity" ca_validity: Field<Validity>,
    }

    Firewall {
        /// open: `apply` opens what the cluster needs. check: it leaves the firewall alone. Default: open.
        "mode" mode: Field<FirewallMode>,
        /// More to check and open, each such as 9100 or 53/udp, or a map.
        "extraPorts" extra_ports: Field<List<Either<Traffic, ExtraPort>>>,
    }

    ExtraPort {
        /// Such as 9100, 53/udp, 8000-8010/tcp, vrrp or `IP protocol 50`.
        "port" port: Required<Traffic>,
        /// Addresses or subnets that may call it. Default: the cluster's nodes and pods.
        "from" from: Field<List<Caller>>,
        /// The roles of the hosts that have it. Default: every host.
        "roles" roles: Field<List<Role>>,
    }

    Agent {
        /// The TCP port on which agents call each other. Default: 10290.
        "port" port: Field<PortNumber>,
        /// The time between the service's rounds of checks. Default: 60s.
        "interval" interval: Field<CheckInterval>,
        /// Where the service serves /metrics and /healthz: a port on loopback, 0.0.0.0:PORT, [::]:PORT, or false. Default: 10291.
        "metrics" metrics: Field<Metrics>,
        /// Checks whose findings are accepted: a map from check id to the reason.
        "waive" waive: Field<Map<Text>>,
        /// Where Ansible and cloud-init get the agent's program: one, or one for each architecture.
        "source" source: Field<List<agent_source::Typed>>,
    }

    Node {
        /// The host name, which is also the Kubernetes node name.
        "name" name: Required<NodeName>,
        /// The address at which the other nodes reach it, one per IP family.
        "address" address: Required<List<IpAddr>>,
        /// One or more of control-plane, etcd and worker.
        "roles" roles: Required<List<Role>>,
        /// Labels of the Node.
        "labels" labels: Field<Map<Label>>,
        /// Taints of the Node, each `key=value:Effect` or a map.
        "taints" taints: Field<List<Either<labels::Taint, Taint>>>,
        /// KubeletConfiguration fields for this node alone.
        "kubeletConfiguration" kubelet_configuration: Field<FreeForm>,
        /// This node's etcd member, with etcd under systemd.
        "etcd" etcd: Field<NodeEtcd>,
        /// How Ansible reaches this host, where that differs.
        "ssh" ssh: Field<ssh::Typed>,
    }

    Taint {
        /// The taint's key.
        "key" key: Required<LabelKey>,
        /// The taint's value.
        "value" value: Field<LabelValue>,
        /// NoSchedule, PreferNoSchedule or NoExecute.
        "effect" effect: Required<TaintEffect>,
    }

    NodeEtcd {
        /// The member's name. Default: the node's.
        "name" name: Field<MemberName>,
        /// The member's data directory. Default: etcd.dataDir.
        "dataDir" data_dir: Field<HostPath>,
    }

    Kubeadm {
        /// Fields of kubeadm's ClusterConfiguration.
        "clusterConfiguration" cluster_configuration: Field<FreeForm>,
        /// Fields of the KubeletConfiguration that all nodes share.
        "kubeletConfiguration" kubelet_configuration: Field<FreeForm>,
        /// Fields of the KubeProxyConfiguration.
        "kubeProxyConfiguration" kube_proxy_configuration: Field<FreeForm>,
        /// Phases of `kubeadm init` or `kubeadm join` to leave out.
        "skipPhases" skip_phases: Field<List<Text>>,
    }
}
