//! Converts the user's kubeadm settings to the YAML types that kubeadm expects, and lists them for checking.

use std::rc::Rc;

use joinwright_model::InvalidValue;
use joinwright_model::versions::KubeadmApi;
use serde_yaml::{Mapping, Value as Yaml};

use crate::config::kubeadm_yaml::build_extra_args;
use crate::config::parsed::Flags;
use crate::config::validate::duplicates::report_duplicates;
use crate::yaml::{self, Content, FromYaml, Located, Location, MapEntry, Problems, RawMap, Value};

/// Fields in which every scalar is a string, even if it looks like a number: `cpu: 1`, `imageTag: 1.10`.
#[rustfmt::skip]
const STRING_FIELDS: &[&str] = &[
    "certSANs", "clusterDomain", "cpuManagerPolicyOptions", "dnsDomain", "evictionHard", "evictionMinimumReclaim",
    "evictionSoft", "evictionSoftGracePeriod", "imageTag", "kubeReserved", "name", "peerCertSANs", "providerID",
    "qosReserved", "reservedSystemCPUs", "serverCertSANs", "showHiddenMetricsForVersion", "staticPodURLHeader",
    "systemReserved", "topologyManagerPolicyOptions", "value",
];

/// Fields that are lists. The user may write a single item in place of the list.
#[rustfmt::skip]
const LIST_FIELDS: &[&str] = &[
    "allowedUnsafeSysctls", "certSANs", "clusterDNS", "enforceNodeAllocatable", "excludeCIDRs", "extraEnvs",
    "extraVolumes", "nodePortAddresses", "peerCertSANs", "serverCertSANs", "tlsCipherSuites",
];

/// One setting that the user has written: a key at any depth, or a flag in `extraArgs`.
pub struct UserSetting {
    /// The dotted path from the top of the document, with `[]` for an item of a list. A flag has a path such as
    /// `apiServer.extraArgs.NAME`, whether `extraArgs` is a map or a list.
    pub path: String,
    pub location: Location,
    /// The value as written, if it is a scalar.
    pub text: Option<String>,
    /// The value that kubeadm will see.
    pub value: Yaml,
}

/// One of the user's documents, such as the ClusterConfiguration, after conversion.
#[derive(Default)]
pub struct ConvertedDocument {
    /// The fields, sorted by key, and without those that have no value.
    pub fields: Mapping,
    /// Every setting in `fields`.
    pub settings: Vec<UserSetting>,
}

/// Converts one of the user's documents for this version of kubeadm's API.
pub fn convert_document(document: &Located<RawMap>, api: KubeadmApi, problems: &mut Problems) -> ConvertedDocument {
    let mut converter = Converter {
        api,
        problems,
        settings: Vec::new(),
    };
    let root_path = "";
    let force_strings = false;
    let fields = converter.convert_map(&document.entries, root_path, &document.location, force_strings);
    ConvertedDocument {
        fields,
        settings: converter.settings,
    }
}

struct Converter<'a> {
    api: KubeadmApi,
    problems: &'a mut Problems,
    /// The settings that have been converted so far.
    settings: Vec<UserSetting>,
}

impl Converter<'_> {
    /// Converts any value. `force_strings` keeps every scalar a string, and is set inside the `STRING_FIELDS`.
    fn convert_value(&mut self, value: &Value, path: &str, location: &Location, force_strings: bool) -> Yaml {
        if value.is_null() {
            return Yaml::Null;
        }
        match &value.content {
            Content::Scalar { text, quoted } if *quoted || force_strings => text.as_str().into(),
            Content::Scalar { text, .. } => {
                let scalar = infer_unambiguous_scalar(text);
                self.problems.ok_or_report(location, scalar).unwrap_or_default()
            }
            Content::List(items) => self.convert_list(items, path, location, force_strings).into(),
            Content::Map(entries) => self.convert_map(entries, path, location, force_strings).into(),
        }
    }

    fn convert_list(&mut self, items: &[Rc<Value>], path: &str, location: &Location, force_strings: bool) -> Vec<Yaml> {
        let item_path = format!("{path}[]");
        let mut list = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let item_location = location.item(index, item.line, item.text());
            list.push(self.convert_value(item, &item_path, &item_location, force_strings));
        }
        list
    }

    fn convert_map(&mut self, entries: &[MapEntry], path: &str, location: &Location, force_strings: bool) -> Mapping {
        let mut entries: Vec<_> = entries.iter().filter(|entry| !entry.value.is_null()).collect();
        entries.sort_by_key(|entry| &entry.key);

        let mut map = Mapping::new();
        for entry in entries {
            let value = self.convert_entry(entry, path, location, force_strings);
            map.insert(Yaml::from(&*entry.key), value);
        }
        map
    }

    /// Converts the value of one key in a map, and records it as a setting.
    fn convert_entry(
        &mut self,
        entry: &MapEntry,
        map_path: &str,
        map_location: &Location,
        force_strings: bool,
    ) -> Yaml {
        let key: &str = &entry.key;
        let location = entry.location(map_location);
        let path = if map_path.is_empty() {
            key.to_owned()
        } else {
            format!("{map_path}.{key}")
        };

        let mut value = if key == "extraArgs" {
            self.convert_extra_args(&entry.value, &path, &location)
        } else {
            let force_strings = force_strings || STRING_FIELDS.contains(&key);
            self.convert_value(&entry.value, &path, &location, force_strings)
        };
        if LIST_FIELDS.contains(&key) && !value.is_sequence() {
            value = Yaml::Sequence(vec![value]);
        }

        self.settings.push(UserSetting {
            path,
            location,
            text: entry.value.text().map(str::to_owned),
            value: value.clone(),
        });
        value
    }

    /// Converts `extraArgs`, and records each flag as a setting.
    fn convert_extra_args(&mut self, extra_args: &Rc<Value>, path: &str, location: &Location) -> Yaml {
        let Flags(flags) = Flags::from_yaml(extra_args, location, self.problems).unwrap_or_default();
        for (name, value) in &flags {
            self.settings.push(UserSetting {
                path: format!("{path}.{name}"),
                location: value.location.clone(),
                text: Some(value.as_str().to_owned()),
                value: value.as_str().into(),
            });
        }

        if self.api == KubeadmApi::V1beta3 {
            let names = flags.iter().map(|(name, value)| (name, &value.location));
            let advice = "Keep one of the two. Before Kubernetes 1.31, kubeadm accepts each flag only once.";
            report_duplicates(names, "flag", advice, self.problems);
        }

        let flags = flags.into_iter().map(|(name, value)| (name, value.as_str().to_owned()));
        build_extra_args(self.api, flags)
    }
}

/// Infers the type of an unquoted scalar, but rejects yes, no, on and off, which only YAML 1.1 reads as booleans.
fn infer_unambiguous_scalar(text: &str) -> Result<Yaml, InvalidValue> {
    match yaml::infer_scalar(text) {
        // The text was read as a boolean, but is not spelt `true` or `false`.
        Yaml::Bool(boolean) if !text.eq_ignore_ascii_case(&boolean.to_string()) => Err(InvalidValue::new(
            "some YAML parsers read this as a boolean, and others as a string",
            "Write `true` or `false`, or put it in quotes.",
        )),
        scalar => Ok(scalar),
    }
}
