//! The top level of the cluster file: its keys, its parser and its JSON Schema.

use joinwright_model::InvalidValue;
use joinwright_model::names::ClusterName;
use joinwright_model::url::Url;
use serde_json::json;

use super::agent::Agent;
use super::cloud_init::CloudInit;
use super::converge::Converge;
use super::etcd::Etcd;
use super::files::{File, ManifestSource};
use super::firewall::Firewall;
use super::flags::Flags;
use super::kubernetes::{Kubeadm, Kubernetes};
use super::network::Network;
use super::node::Node;
use super::packages::Packages;
use super::pki::Pki;
use super::pool::Pool;
use super::proxy::{Proxy, ProxyUrl};
use super::ssh::Ssh;
use crate::yaml::{
    self, Field, FromYaml, List, Location, Map, Problems, Required, ShortOrLong, impl_scalars, sections,
};

const API_VERSION: &str = "joinwright/v1";

sections! {
    /// The whole cluster file.
    ClusterFile {
        /// The format of this file: joinwright/v1.
        "apiVersion" api_version: Required<ApiVersion>,
        /// The cluster's name.
        "name" name: Required<ClusterName>,
        /// Settings for Kubernetes itself. They must include `version`, the Kubernetes release.
        "kubernetes" kubernetes: Required<Kubernetes>,
        /// The subnets and the network plugin.
        "network" network: Field<Network>,
        /// Where and how etcd runs.
        "etcd" etcd: Field<Etcd>,
        /// The lifetimes of the certificates that joinwright issues.
        "pki" pki: Field<Pki>,
        /// Whether joinwright changes the hosts' firewalls, and which additional ports it opens.
        "firewall" firewall: Field<Firewall>,
        /// Settings for joinwright-agent, which runs on each host.
        "agent" agent: Field<Agent>,
        /// How `joinwright-agent converge` rolls out a change.
        "converge" converge: Field<Converge>,
        /// The cluster's nodes, in any order, each with `name`, `address` and `roles`.
        "nodes" nodes: Required<List<Node>>,
        /// Groups of workers that are not listed in `nodes`, each with `name` and `subnet`.
        "pools" pools: Field<List<Pool>>,
        /// Settings that are merged into the rendered kubeadm configs.
        "kubeadm" kubeadm: Field<Kubeadm>,
        /// Flags for every node's kubelet, by name.
        "kubeletExtraArgs" kubelet_extra_args: Field<Flags>,
        /// Files to install on the hosts, such as an audit policy or an encryption config.
        "files" files: Field<List<File>>,
        /// Kubernetes manifests that `bootstrap` applies, in this order. Each is a path or a URL.
        "addons" addons: Field<List<ManifestSource>>,
        /// How Ansible connects to the hosts.
        "ssh" ssh: Field<Ssh>,
        /// The proxy for packages, images and downloads: a URL, or a map.
        "proxy" proxy: Field<ShortOrLong<ProxyUrl, Proxy>>,
        /// Mirrors for containerd: a map from a registry, such as docker.io or _default, to the URLs of its mirrors.
        "registryMirrors" registry_mirrors: Field<Map<List<Url>>>,
        /// Where `bootstrap` gets the packages that a host lacks. Use false if the hosts' images have them all.
        "packages" packages: Field<ShortOrLong<bool, Packages>>,
        /// Settings for the nodes' cloud-init user-data. Use false to render none.
        "cloudInit" cloud_init: Field<ShortOrLong<bool, CloudInit>>,
    }
}

/// Parses a cluster file. Returns `None` if it is not valid YAML, or not a map.
pub fn parse(bytes: &[u8], problems: &mut Problems) -> Option<ClusterFile> {
    let text = match yaml::decode_utf8_or_utf16(bytes) {
        Ok(text) => text,
        Err((line, invalid)) => {
            problems.add_invalid(&Location::at_line(line), invalid);
            return None;
        }
    };
    let root = yaml::parse(&text, problems)?;
    ClusterFile::from_yaml(&root, &Location::at_line(root.line), problems)
}

/// Returns the JSON Schema of the cluster file.
pub fn schema() -> serde_json::Value {
    let mut schema = ClusterFile::schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "joinwright cluster file".into();
    schema["patternProperties"] = json!({"^x-": {"description": "Ignored, so that it can hold YAML anchors."}});
    schema
}

/// The only supported value of `apiVersion`.
#[derive(Debug)]
pub struct ApiVersion;

impl_scalars! {
    ApiVersion: parse_api_version => {"const": API_VERSION};
}

fn parse_api_version(text: &str) -> Result<ApiVersion, InvalidValue> {
    if text != API_VERSION {
        return Err(InvalidValue::new(
            "this version of joinwright does not support this format",
            format!("Write `{API_VERSION}`. A cluster file in a newer format needs a newer joinwright."),
        ));
    }
    Ok(ApiVersion)
}
