//! Supplies `etcd::membership` with the facts that it needs to add and remove members. That module cannot import
//! `facts`, because `facts` imports it.

use anyhow::{Result, bail};
use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;

use super::data_request::request_data_report;
use crate::etcd::Member;
use crate::etcd::data_report::EtcdDataReport;
use crate::etcd::endpoint_status::EndpointReply;
use crate::etcd::membership::static_pod::EtcdPod;
use crate::etcd::membership::unit::EtcdUnit;
use crate::etcd::membership::{ClusterStateReader, ManagedCluster, MemberControl};
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;

impl ExpectedState {
    /// Returns this host's etcd cluster, on which members can be added and removed. Fails if etcd is external.
    pub fn etcd_cluster(&self) -> Result<ManagedCluster> {
        if self.etcd.mode == EtcdMode::External {
            bail!(
                "this host's etcd is external, so joinwright does not change its members. Ask whoever runs that etcd"
            );
        }
        Ok(ManagedCluster {
            node_name: self.name.clone(),
            etcd: self.etcd.clone(),
            bundle: self.bundle().cloned(),
            credentials: Facts::new(self.clone()).etcd_credentials()?,
            state_reader: Box::new(self.clone()),
        })
    }
}

impl Facts {
    /// Returns the means to stop and start this host's etcd member. Fails if it is missing or misconfigured.
    pub fn etcd_member_control(&self) -> Result<Box<dyn MemberControl>> {
        if self.expected.etcd.mode == EtcdMode::Stacked {
            return Ok(Box::new(EtcdPod::read(&self.expected.name, self.runtime_socket()?)?));
        }
        Ok(Box::new(EtcdUnit::read(&self.expected.etcd_cluster()?)?))
    }
}

/// Each call creates new `Facts`, because `Facts` caches what it has read.
impl ClusterStateReader for ExpectedState {
    fn query_endpoints(&self) -> Result<Vec<EndpointReply>> {
        Ok(Facts::new(self.clone()).etcd_replies()?.clone())
    }

    fn request_data_report(&self, member: &Member) -> Result<EtcdDataReport, String> {
        request_data_report(&Facts::new(self.clone()), member)
    }

    fn is_on_this_host(&self, url: &EtcdUrl) -> bool {
        Facts::new(self.clone()).is_on_this_host(url)
    }
}
