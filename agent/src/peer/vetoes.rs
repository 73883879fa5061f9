//! Reports of an earlier cluster. They are kept on disk, since the node that made one may be off at the next look.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::bundle::Mode;
use joinwright_model::plan::Plan;
use serde::{Deserialize, Serialize};

use super::founding::{PeerStateReply, Subject};
use super::protocol::{Part, Standing};

pub const PATH: &str = "/var/lib/joinwright/vetoes.json";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vetoes {
    format: u32,
    ca_hash: String,
    /// What each node said, by its name.
    reports: BTreeMap<String, Standing>,
    /// Workers that showed signs of a cluster, and whose agents did not say.
    must_answer: BTreeSet<String>,
}

impl Vetoes {
    /// Those of a cluster with another CA do not count.
    pub fn read(plan: &Plan) -> Result<Self> {
        let ca_hash = plan.kubernetes.ca_hash.clone();
        let stored = crate::host::stored::read::<Self>(PATH, FORMAT)?.filter(|stored| stored.ca_hash == ca_hash);
        Ok(stored.unwrap_or(Self {
            format: FORMAT,
            ca_hash,
            ..Self::default()
        }))
    }

    /// Adds what the nodes say now. Only when every node of the cluster has answered is the past of no account.
    pub fn update(&mut self, plan: &Plan, words: &[PeerStateReply], all_have_answered: bool) -> Result<()> {
        let before = serde_json::to_vec_pretty(self)?;
        if all_have_answered {
            self.reports.clear();
            self.must_answer.clear();
        }
        for word in words {
            match &word.standing {
                Ok(standing) if word.veto(Subject::Kubernetes).is_some() => {
                    self.reports.insert(word.node.clone(), standing.clone());
                }
                // Data in etcd is the weaker report, and must not replace one of Kubernetes.
                Ok(standing) if word.veto(Subject::Etcd).is_some() => {
                    self.reports
                        .entry(word.node.clone())
                        .or_insert_with(|| standing.clone());
                }
                Err(_) if word.must_answer && plan.find(&word.node).is_some_and(|it| it.roles.only_worker()) => {
                    self.must_answer.insert(word.node.clone());
                }
                _ => {}
            }
        }
        let after = serde_json::to_vec_pretty(self)?;
        if after == before {
            Ok(())
        } else {
            durable::write(Path::new(PATH), &after, Mode::PUBLIC, None)
        }
    }

    /// An API server with this cluster's CA has answered at the endpoint.
    pub fn note_running_cluster(&mut self, plan: &Plan) -> Result<()> {
        let hearsay = Some(format!("its API server has answered at {}", plan.kubernetes.endpoint));
        let standing = Standing {
            kubernetes: Part::Empty,
            etcd: Part::Empty,
            hearsay,
            all_workers_answered: false,
            remembered_veto: None,
        };
        self.update(
            plan,
            &[PeerStateReply {
                node: "the endpoint".to_owned(),
                must_answer: false,
                standing: Ok(standing),
            }],
            false,
        )
    }

    pub fn must_answer(&self, node: &str) -> bool {
        self.must_answer.contains(node)
    }

    /// A report that stands against initialising `subject`.
    pub fn veto(&self, subject: Subject) -> Option<String> {
        let veto = |(node, standing): (&String, &Standing)| {
            PeerStateReply {
                node: node.clone(),
                must_answer: true,
                standing: Ok(standing.clone()),
            }
            .veto(subject)
        };
        self.reports.iter().find_map(veto)
    }
}

/// For a host that has joined.
pub fn forget() -> Result<()> {
    durable::remove(Path::new(PATH))
}
