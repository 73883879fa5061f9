//! Gives `etcd::membership` the facts on which it decides.

use anyhow::{Result, bail};
use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;

use super::data_request;
use crate::etcd::Member;
use crate::etcd::data_report::EtcdDataReport;
use crate::etcd::membership::{Cluster, Observer};
use crate::etcd::view::Answer;
use crate::facts::Facts;
use crate::facts::expected::Expected;

impl Expected {
    /// This host's etcd cluster, for a change of its members. An external etcd is refused.
    pub fn etcd_cluster(&self) -> Result<Cluster> {
        if self.etcd.mode == EtcdMode::External {
            bail!("this host's etcd is external, and its members are for whoever runs it to change");
        }
        Ok(Cluster {
            node_name: self.name.clone(),
            etcd: self.etcd.clone(),
            bundle: self.bundle().cloned(),
            credentials: Facts::new(self.clone()).etcd_credentials()?,
            observer: Box::new(self.clone()),
        })
    }
}

/// Each call makes new `Facts`, because those keep what they have read.
impl Observer for Expected {
    fn ask_endpoints(&self) -> Result<Vec<Answer>> {
        Ok(Facts::new(self.clone()).etcd()?.clone())
    }

    fn data_report(&self, member: &Member) -> Result<EtcdDataReport, String> {
        data_request::hear(&Facts::new(self.clone()), member)
    }

    fn is_on_this_host(&self, url: &EtcdUrl) -> bool {
        Facts::new(self.clone()).is_here(url)
    }
}
