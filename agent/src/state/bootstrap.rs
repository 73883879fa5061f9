//! What `bootstrap` has begun here and not finished. Only this tells its own leftovers from anyone else's.

use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::bundle::Mode;
use joinwright_model::plan::Plan;
use serde::{Deserialize, Serialize};

pub const PATH: &str = "/var/lib/joinwright/bootstrap.json";
/// The result of the last `bootstrap`.
pub const RESULT: &str = "/var/lib/joinwright/result.json";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Begun {
    Founding,
    Joining,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InProgress {
    format: u32,
    ca_hash: String,
    /// The member under systemd.
    pub etcd: Option<Begun>,
    pub kubeadm: Option<Begun>,
}

impl InProgress {
    /// What was begun for another cluster is not this one's to finish.
    pub fn read(plan: &Plan) -> Result<Self> {
        let stored = crate::host::stored::read::<Self>(PATH, FORMAT)?;
        let ca_hash = plan.kubernetes.ca_hash.clone();
        Ok(stored.filter(|it| it.ca_hash == ca_hash).unwrap_or(Self {
            format: FORMAT,
            ca_hash,
            etcd: None,
            kubeadm: None,
        }))
    }

    pub fn save(&self) -> Result<()> {
        match (self.etcd, self.kubeadm) {
            (None, None) => durable::remove(Path::new(PATH)),
            _ => durable::write(Path::new(PATH), &serde_json::to_vec_pretty(self)?, Mode::PUBLIC, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens() {
        let stored: InProgress =
            crate::host::stored::parse(include_bytes!("../../tests/stored/bootstrap-1.json"), FORMAT).unwrap();
        assert_eq!(
            (stored.etcd, stored.kubeadm),
            (Some(Begun::Founding), Some(Begun::Joining))
        );
    }
}
