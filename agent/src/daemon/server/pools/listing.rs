//! Reads the pools' records, the Nodes and their leases. It keeps little of each, because there may be thousands.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use joinwright_model::plan::Plan;
use joinwright_model::pool::PoolName;

use super::index::EnrolledHosts;
use crate::daemon::server::short_hash::ShortHash;
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::api::nodes::{self, NodeSummary};
use crate::kube::enrolments::Enrolment;
use crate::kube::objects::Lease;

/// What has just been read about a name that has a record, or a Node that is named after a pool.
pub struct Sighting {
    pub name: String,
    pub record: Option<RecordVersion>,
    pub has_node: bool,
    pub is_ready: bool,
    /// The `renewTime` of its lease, which is empty if there is none.
    pub renew_time: ShortHash,
    pub max_renewal_interval: Duration,
    pub last_check_in_at: Option<Instant>,
}

impl Sighting {
    /// Makes the sighting of a name that has no record, no Node and no lease.
    pub fn new(name: String) -> Self {
        let lease = Lease::default();
        Self {
            name,
            record: None,
            has_node: false,
            is_ready: false,
            renew_time: ShortHash::of(&lease.renew_time),
            max_renewal_interval: lease.max_renewal_interval(),
            last_check_in_at: None,
        }
    }
}

/// Identifies one version of a host's record. It changes when the host enrols again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RecordVersion {
    pub address: IpAddr,
    pub resource_version: ShortHash,
}

impl RecordVersion {
    pub fn of(enrolment: &Enrolment) -> Self {
        Self {
            address: enrolment.node.addresses.primary(),
            resource_version: ShortHash::of(&enrolment.resource_version),
        }
    }
}

pub struct Listing {
    /// Ordered by name. They have no `last_check_in_at` yet.
    pub sightings: Vec<Sighting>,
    pub enrolled: EnrolledHosts,
    pub record_counts: BTreeMap<PoolName, usize>,
    /// Every Node that has no record, including the listed nodes.
    pub nodes_without_record: Vec<NodeSummary>,
}

impl Listing {
    pub async fn read(client: &HttpClient, plan: &Plan) -> Result<Self, RequestError> {
        let mut enrolled = EnrolledHosts::default();
        let mut record_counts = BTreeMap::new();
        let mut sightings = Enrolment::list(client, |enrolment| {
            enrolled.add(&enrolment);
            *record_counts.entry(enrolment.pool.clone()).or_default() += 1;
            Sighting {
                record: Some(RecordVersion::of(&enrolment)),
                ..Sighting::new(enrolment.node.name.to_string())
            }
        })
        .await?;
        sort_by_name(&mut sightings);

        let mut nodes_without_record = Vec::new();
        nodes::for_each_summary(client, |node| match find(&mut sightings, &node.name) {
            Some(sighting) => {
                sighting.has_node = true;
                sighting.is_ready = node.is_ready;
            }
            None => nodes_without_record.push(node),
        })
        .await?;
        for node in nodes_without_record
            .iter()
            .filter(|node| plan.pool_of(&node.name).is_some())
        {
            sightings.push(Sighting {
                has_node: true,
                is_ready: node.is_ready,
                ..Sighting::new(node.name.clone())
            });
        }
        sort_by_name(&mut sightings);

        nodes::for_each_lease(client, |name, lease| {
            if let Some(sighting) = find(&mut sightings, name) {
                sighting.renew_time = ShortHash::of(&lease.renew_time);
                sighting.max_renewal_interval = lease.max_renewal_interval();
            }
        })
        .await?;
        Ok(Self {
            sightings,
            enrolled,
            record_counts,
            nodes_without_record,
        })
    }

    pub fn node_names(&self) -> impl Iterator<Item = &str> {
        let in_pools = self.sightings.iter().filter(|sighting| sighting.has_node);
        let others = self.nodes_without_record.iter().map(|node| node.name.as_str());
        in_pools.map(|sighting| sighting.name.as_str()).chain(others)
    }
}

fn sort_by_name(sightings: &mut [Sighting]) {
    sightings.sort_unstable_by(|first, second| first.name.cmp(&second.name));
}

fn find<'a>(sorted: &'a mut [Sighting], name: &str) -> Option<&'a mut Sighting> {
    let position = sorted.binary_search_by(|sighting| sighting.name.as_str().cmp(name));
    sorted.get_mut(position.ok()?)
}
