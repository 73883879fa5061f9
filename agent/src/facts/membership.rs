//! What this host is part of. A cluster may be founded on its word, so a doubt is no answer.

use joinwright_model::names::EtcdMode;

use super::{Fact, FactError, Facts};
use crate::etcd::local;
use crate::host::mounts;
use crate::peer::founding::Subject;
use crate::peer::protocol::{Part, Standing};
use crate::peer::vetoes::Vetoes;
use crate::state::bootstrap::{Begun, InProgress};

impl Facts {
    pub fn standing(&self) -> Fact<Standing> {
        let expected = &self.expected;
        let plan = expected.require_plan()?;
        let unfinished = InProgress::read(plan)?;
        let remembered_veto = Vetoes::read(plan)?.veto(Subject::Kubernetes);
        if let Some(doubt) = expected
            .etcd
            .data_dir
            .as_ref()
            .map(|it| mounts::missing_under(it.as_str()))
            .transpose()?
            .flatten()
        {
            return Err(FactError::new(format!(
                "it cannot tell whether it holds etcd's data: {doubt}"
            )));
        }
        let (has_data, is_stacked) = (
            self.etcd_data()?.stored.is_some(),
            expected.etcd.mode == EtcdMode::Stacked,
        );
        let kubernetes = match unfinished.kubeadm {
            Some(Begun::Founding) => Part::Founding,
            Some(Begun::Joining) => Part::Held,
            None if (expected.has_joined() && expected.roles.runs_kubelet()) || (has_data && is_stacked) => Part::Held,
            None => Part::Empty,
        };
        let etcd = match unfinished.etcd {
            _ if !has_data || is_stacked => Part::Empty,
            // The unit is active only once etcd has been part of a quorum.
            Some(Begun::Founding) if !local::unit()?.is_some_and(|unit| unit.is_active()) => Part::Founding,
            _ => Part::Held,
        };
        Ok(Standing {
            kubernetes,
            etcd,
            hearsay: None,
            all_workers_answered: false,
            remembered_veto,
        })
    }
}
