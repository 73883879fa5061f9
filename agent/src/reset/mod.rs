//! Taking a node out of its cluster: from a control plane, or from the node itself.

pub mod cleanup;
pub mod other_node;
pub mod this_node;

use anyhow::{Result, bail};

use crate::etcd::membership::Cluster;
use crate::etcd::membership::removal::objection;
use crate::etcd::membership::remove::Remover;
use crate::etcd::roster::{ClusterStatus, MemberStatus};

/// A change that can be printed before it is made.
pub struct Step {
    pub words: String,
    /// Returns why it was rightly left undone, if it was.
    pub perform: Box<dyn FnOnce() -> Result<Option<String>>>,
}

#[derive(Default)]
pub struct Departure {
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
}

impl Departure {
    fn may(&mut self, words: impl Into<String>, perform: impl FnOnce() -> Result<Option<String>> + 'static) {
        self.steps.push(Step {
            words: words.into(),
            perform: Box::new(perform),
        });
    }

    fn will(&mut self, words: impl Into<String>, perform: impl FnOnce() -> Result<()> + 'static) {
        self.may(words, || perform().map(|()| None));
    }

    fn remove_member(&mut self, cluster: Cluster, roster: &ClusterStatus, seat: &MemberStatus) -> Result<()> {
        if let Some(reason) = objection(roster, seat) {
            bail!("nothing was changed, because {reason}");
        }
        Remover::new(&cluster, false).refuse_during_a_join(roster)?;
        let member = seat.member.clone();
        let words = format!("save a snapshot, and remove {} from etcd", member.label_with_urls());
        self.will(words, move || Remover::new(&cluster, false).remove(&[member]));
        Ok(())
    }
}
