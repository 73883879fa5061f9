//! Gives the user's kubeadm settings the types that kubeadm expects.

use std::rc::Rc;

use joinwright_model::Invalid;
use joinwright_model::versions::KubeadmApi;
use serde_yaml::{Mapping, Value as Yaml};

use crate::config::validate::nodes::refuse_repeats;
use crate::yaml::{At, Content, Place, Problems, Read, Required, Text, Value, section};

/// Fields under which every value is a string, however it is spelt: `cpu: 1`, `imageTag: 1.10`.
#[rustfmt::skip]
const STRING_FIELDS: &[&str] = &[
    "certSANs", "clusterDomain", "cpuManagerPolicyOptions", "dnsDomain", "evictionHard", "evictionMinimumReclaim",
    "evictionSoft", "evictionSoftGracePeriod", "imageTag", "kubeReserved", "name", "peerCertSANs", "providerID",
    "qosReserved", "reservedSystemCPUs", "serverCertSANs", "showHiddenMetricsForVersion", "staticPodURLHeader",
    "systemReserved", "topologyManagerPolicyOptions", "value",
];

/// Lists, of which the one item may stand alone.
#[rustfmt::skip]
const LIST_FIELDS: &[&str] = &[
    "allowedUnsafeSysctls", "certSANs", "clusterDNS", "enforceNodeAllocatable", "excludeCIDRs", "extraEnvs", "extraVolumes",
    "nodePortAddresses", "peerCertSANs", "serverCertSANs", "tlsCipherSuites",
];

section! {
    Argument {
        /// The flag, without dashes in front.
        "name" name: Required<Text>,
        /// Its value.
        "value" value: Required<Text>,
    }
}

/// One key or argument that the user set.
pub struct Setting {
    /// Dotted, from the top of its document. An argument is `apiServer.extraArgs.NAME` in either spelling.
    pub path: String,
    pub place: Place,
    pub text: Option<String>,
    /// As kubeadm will see it.
    pub value: Yaml,
}

pub struct Converter<'a> {
    pub api: KubeadmApi,
    pub problems: &'a mut Problems,
    pub settings: Vec<Setting>,
}

/// v1beta3 takes arguments as a map, v1beta4 as a list.
pub fn arguments(api: KubeadmApi, pairs: impl IntoIterator<Item = (String, String)>) -> Yaml {
    let pairs = pairs
        .into_iter()
        .map(|(name, value)| (Yaml::from(name), Yaml::from(value)));
    match api {
        KubeadmApi::V1beta3 => Yaml::Mapping(pairs.collect()),
        KubeadmApi::V1beta4 => pairs
            .map(|(name, value)| Mapping::from_iter([("name".into(), name), ("value".into(), value)]))
            .collect(),
    }
}

impl Converter<'_> {
    pub fn convert(&mut self, value: &Value, path: &str, place: &Place, as_string: bool) -> Yaml {
        match &value.content {
            _ if value.is_null() => Yaml::Null,
            Content::Text { text, quoted } if *quoted || as_string => text.as_str().into(),
            Content::Text { text, .. } => self.problems.accept(place, unquoted(text)).unwrap_or_default(),
            Content::List(items) => (items.iter().enumerate())
                .map(|(index, item)| {
                    self.convert(
                        item,
                        &format!("{path}[]"),
                        &place.item(index, item.line, item.text()),
                        as_string,
                    )
                })
                .collect(),
            Content::Map(entries) => {
                let mut entries: Vec<_> = entries.iter().filter(|entry| !entry.value.is_null()).collect();
                entries.sort_by_key(|entry| &entry.key);
                let mut map = Mapping::new();
                for entry in entries {
                    let (key, place) = (&*entry.key, entry.place(place));
                    let path = if path.is_empty() {
                        key.to_owned()
                    } else {
                        format!("{path}.{key}")
                    };
                    let converted = match key {
                        "extraArgs" => self.extra_args(&entry.value, &path, &place),
                        _ => self.convert(&entry.value, &path, &place, as_string || STRING_FIELDS.contains(&key)),
                    };
                    let is_lone_item = LIST_FIELDS.contains(&key) && !converted.is_sequence();
                    let converted = if is_lone_item {
                        vec![converted].into()
                    } else {
                        converted
                    };
                    let value = converted.clone();
                    self.settings.push(Setting {
                        path,
                        place,
                        text: entry.value.text().map(str::to_owned),
                        value,
                    });
                    map.insert(key.into(), converted);
                }
                Yaml::Mapping(map)
            }
        }
    }

    /// Takes either spelling, so that a cluster file outlives the upgrade from 1.30 to 1.31.
    fn extra_args(&mut self, value: &Rc<Value>, path: &str, place: &Place) -> Yaml {
        let mut pairs = self.read_arguments(value, place).unwrap_or_default();
        for (name, value) in &mut pairs {
            *name = name.trim_start_matches('-').to_owned();
            if name.is_empty() || name.contains(|c: char| c == '=' || c.is_whitespace()) {
                self.problems.error(
                    &value.place,
                    "this is not a flag's name",
                    "Give the name and the value apart.",
                );
            }
            let setting = Setting {
                path: format!("{path}.{name}"),
                place: value.place.clone(),
                text: Some(value.value.0.clone()),
                value: value.value.0.as_str().into(),
            };
            self.settings.push(setting);
        }
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        if self.api == KubeadmApi::V1beta3 {
            let names = pairs.iter().map(|(name, value)| (name, &value.place));
            refuse_repeats(
                names,
                "flag",
                "Before Kubernetes 1.31, kubeadm takes each flag once.",
                self.problems,
            );
        }
        arguments(self.api, pairs.into_iter().map(|(name, value)| (name, value.value.0)))
    }

    fn read_arguments(&mut self, value: &Rc<Value>, place: &Place) -> Option<Vec<(String, At<Text>)>> {
        if !matches!(value.content, Content::List(_)) {
            return crate::yaml::Map::read(value, place, self.problems).map(|map| map.0);
        }
        let list = crate::yaml::List::<Argument>::read(value, place, self.problems)?;
        Some(
            list.items
                .iter()
                .filter_map(|item| Some((item.name.get()?.0.clone(), item.value.value.at()?.clone())))
                .collect(),
        )
    }
}

fn unquoted(text: &str) -> Result<Yaml, Invalid> {
    match crate::yaml::unquoted(text) {
        Yaml::Bool(truth) if !text.eq_ignore_ascii_case(&truth.to_string()) => Err(Invalid::new(
            "this is a truth value to some YAML readers and a word to others",
            "Write `true` or `false`, or put it in quotes.",
        )),
        value => Ok(value),
    }
}
