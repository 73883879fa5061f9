//! An item of `nodes` in the cluster file.

use std::net::IpAddr;
use std::rc::Rc;

use joinwright_model::labels::{self, LabelKey, LabelValue, TaintEffect};
use joinwright_model::names::{NodeName, Role};

use super::etcd::NodeEtcd;
use super::flags::Flags;
use super::ssh::Ssh;
use crate::yaml::{Field, FromYaml, List, Location, Map, Problems, RawMap, Required, ShortOrLong, Value, sections};

sections! {
    /// An item of `nodes`.
    Node {
        /// The host name, which is also the Kubernetes node name.
        "name" name: Required<NodeName>,
        /// The address at which the other nodes reach this node, one per IP family.
        "address" address: Required<List<IpAddr>>,
        /// One or more of control-plane, etcd and worker.
        "roles" roles: Required<List<Role>>,
        /// Labels of the Node.
        "labels" labels: Field<Map<NodeLabelValue>>,
        /// Taints of the Node, each `key=value:Effect` or a map.
        "taints" taints: Field<List<ShortOrLong<labels::Taint, Taint>>>,
        /// KubeletConfiguration fields for this node only.
        "kubeletConfiguration" kubelet_configuration: Field<RawMap>,
        /// Flags for this node's kubelet. They override the top-level `kubeletExtraArgs`, flag by flag.
        "kubeletExtraArgs" kubelet_extra_args: Field<Flags>,
        /// Settings for this node's etcd member, if etcd runs under systemd.
        "etcd" etcd: Field<NodeEtcd>,
        /// How Ansible connects to this host. These settings override the top-level `ssh`.
        "ssh" ssh: Field<Ssh>,
    }

    /// The long form of an item of a node's `taints`.
    Taint {
        /// The taint's key.
        "key" key: Required<LabelKey>,
        /// The taint's value.
        "value" value: Field<LabelValue>,
        /// The taint's effect: NoSchedule, PreferNoSchedule or NoExecute.
        "effect" effect: Required<TaintEffect>,
    }
}

/// The value of a node's label. A label with nothing after the colon has the empty value.
#[derive(Debug)]
pub struct NodeLabelValue(pub LabelValue);

impl FromYaml for NodeLabelValue {
    fn from_yaml(value: &Rc<Value>, location: &Location, problems: &mut Problems) -> Option<Self> {
        // The word `null` is a valid label value, and is kept as written.
        let is_word_null = value.text().is_some_and(|text| text.eq_ignore_ascii_case("null"));
        if value.is_null() && !is_word_null {
            return Some(Self(LabelValue::default()));
        }
        LabelValue::from_yaml(value, location, problems).map(Self)
    }

    fn schema() -> serde_json::Value {
        serde_json::json!({"type": ["string", "number", "boolean", "null"]})
    }
}
