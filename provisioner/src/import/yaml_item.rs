//! YAML and JSON with their lines, and which reader each of Kubernetes' documents goes to.

use std::rc::Rc;

use joinwright_model::text_file::{Place, TextFile};
use serde_yaml::Value as Yaml;

use super::findings::Findings;
use super::kubernetes::{kubeadm, nodes};
use super::{Knowledge, Source, services};
use crate::yaml;
use crate::yaml::{Content, Problems, Value};

/// A value of a file.
#[derive(Clone)]
pub struct Item {
    value: Rc<Value>,
    pub place: Place,
    /// The lines before the document, where another holds it as text.
    offset: usize,
}

fn parse_at(text: &str, start: &Place, findings: &mut Findings) -> Vec<Item> {
    let mut problems = Problems::default();
    let documents = yaml::parse_foreign(text, &mut problems);
    let place = |line: usize| Place {
        path: start.path.clone(),
        line: start.line + line,
    };
    for problem in problems.errors {
        let line = text
            .lines()
            .nth(problem.place.line.saturating_sub(1))
            .unwrap_or_default();
        let what = if line.contains("{{") || line.contains("{%") {
            "a template's placeholder stands here".to_owned()
        } else {
            format!("{}. {}", problem.message, problem.advice)
        };
        findings.syntax(&place(problem.place.line), what);
    }
    documents
        .into_iter()
        .map(|value| Item {
            place: place(value.line),
            value,
            offset: start.line,
        })
        .collect()
}

pub fn parse(file: &TextFile, findings: &mut Findings) -> Vec<Item> {
    parse_at(&file.text, &file.place(0), findings)
}

impl Item {
    fn child(&self, value: &Rc<Value>, line: usize) -> Self {
        Self {
            value: value.clone(),
            place: Place {
                path: self.place.path.clone(),
                line: self.offset + line,
            },
            offset: self.offset,
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value.content, Content::Map(_))
    }

    pub fn is_null(&self) -> bool {
        self.value.is_null()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, Self)> {
        let entries = if let Content::Map(entries) = &self.value.content {
            &entries[..]
        } else {
            &[]
        };
        entries
            .iter()
            .map(|entry| (&*entry.key, self.child(&entry.value, entry.line)))
    }

    pub fn items(&self) -> Vec<Self> {
        let items = if let Content::List(items) = &self.value.content {
            &items[..]
        } else {
            &[]
        };
        items.iter().map(|item| self.child(item, item.line)).collect()
    }

    pub fn field(&self, key: &str) -> Option<Self> {
        let Content::Map(entries) = &self.value.content else {
            return None;
        };
        entries
            .iter()
            .find(|it| *it.key == *key && !it.value.is_null())
            .map(|it| self.child(&it.value, it.line))
    }

    pub fn get(&self, dotted: &str) -> Option<Self> {
        dotted.split('.').try_fold(self.clone(), |item, key| item.field(key))
    }

    pub fn list(&self, dotted: &str) -> Vec<Self> {
        self.get(dotted).map(|it| it.items()).unwrap_or_default()
    }

    /// Empty unless it is a single value.
    pub fn text(&self) -> &str {
        self.value.text().filter(|_| !self.is_null()).unwrap_or_default()
    }

    pub fn text_of(&self, dotted: &str) -> String {
        self.get(dotted).map(|it| it.text().to_owned()).unwrap_or_default()
    }

    pub fn yaml(&self) -> Yaml {
        match &self.value.content {
            _ if self.is_null() => Yaml::Null,
            Content::Text { text, quoted: true } => text.as_str().into(),
            Content::Text { text, .. } => yaml::unquoted(text),
            Content::List(_) => self.items().iter().map(Self::yaml).collect(),
            Content::Map(_) => Yaml::Mapping(self.entries().map(|(key, it)| (key.into(), it.yaml())).collect()),
        }
    }
}

/// The documents in lists, and in kubeadm's ConfigMaps.
fn unpack(document: Item, findings: &mut Findings) -> Vec<Item> {
    let listed = document
        .text_of("kind")
        .ends_with("List")
        .then(|| document.list("items"));
    let unpack_map = |item: Item| match item.get("data").filter(|_| item.text_of("kind") == "ConfigMap") {
        Some(data) => {
            let ours = data
                .entries()
                .filter(|(key, _)| ["ClusterConfiguration", "kubelet", "config.conf"].contains(key));
            ours.flat_map(|(_, text)| parse_at(text.text(), &text.place, findings))
                .collect()
        }
        None => vec![item],
    };
    listed
        .unwrap_or(vec![document])
        .into_iter()
        .flat_map(unpack_map)
        .collect()
}

pub fn read<'a>(sources: impl Iterator<Item = &'a Source>, known: &mut Knowledge) {
    let mut all = Vec::new();
    for source in sources {
        for (index, document) in parse(&source.file, &mut known.findings).into_iter().enumerate() {
            if index > 0 && document.text_of("kind") == "Pod" {
                known.findings.left_out(
                    &document.place,
                    "a pod after its file's first document, which the kubelet ignores too",
                );
                continue;
            }
            all.extend(
                unpack(document, &mut known.findings)
                    .into_iter()
                    .map(|document| (source, document)),
            );
        }
    }
    // The API's own NodeList leaves out its items' kind.
    let is_node = |document: &Item| document.text_of("kind") == "Node" || document.get("status.nodeInfo").is_some();
    // The Nodes come first, since the other files' hosts are matched to them.
    all.sort_by_key(|(_, document)| !is_node(document));
    for (source, document) in all {
        match document.text_of("kind").as_str() {
            _ if is_node(&document) => nodes::read(&document, known),
            "Pod" => services::read_pod(source, &document, known),
            "Config" => kubeadm::read_kubeconfig(source, &document, known),
            _ if kubeadm::read(source, &document, known) => {}
            "" => known.findings.passed_over(
                source,
                format!("the document in line {} has no kind", document.place.line),
            ),
            kind => known
                .findings
                .passed_over(source, format!("a document of the kind `{kind}` is not read")),
        }
    }
}
