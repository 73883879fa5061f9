//! The routes with which a host enrols in a pool and renews its certificate, and the types of their requests and replies.
//!
//! An enrolment takes two requests, because the host needs its name before it can install its bundle, and only that
//! opens its firewall for the control plane's call back. The rules for changes are those of `protocol`.

use std::net::IpAddr;

use joinwright_model::names::NodeName;
use joinwright_model::net::PerFamily;
use serde::{Deserialize, Serialize};

/// Asks a control plane whether it would enrol the caller, and under which name. The cluster does not change.
///
/// Needs a pool's credential. Takes an `EnrolmentRequest`, and returns an `EnrolmentReply` with an `Offer`.
pub const OFFER_ROUTE: &str = "/v1/enrolment-offer";

/// Makes a control plane call the caller back, and enrol it.
///
/// Needs a pool's credential. Takes an `EnrolmentRequest`, and returns an `EnrolmentReply` with the node's certificate
/// and the pools' CA, in PEM.
pub const ENROL_ROUTE: &str = "/v1/enrol";

/// Asks a control plane whether the calling node is still enrolled. If not, it refuses. Takes and returns nothing.
pub const IS_ENROLLED_ROUTE: &str = "/v1/is-enrolled";

/// Asks a control plane for a new certificate for the calling node of a pool.
///
/// Takes the node's public key as hex-encoded DER. Returns the same PEM as `ENROL_ROUTE`.
pub const RENEW_ROUTE: &str = "/v1/renew";

/// Asks a control plane to end the calling node's enrolment, once it has no Node. Takes and returns nothing.
pub const LEAVE_POOL_ROUTE: &str = "/v1/leave-pool";

/// Asks a control plane for the name of any pool's node that has checked in with it, which shows that a cluster exists.
///
/// Takes nothing, and returns the name or `null`. It is unavailable until such a node has had the time to check in.
pub const ANY_POOL_NODE_ROUTE: &str = "/v1/any-pool-node";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnrolmentRequest {
    /// The host's addresses in the pool's subnets. The request has to come from the first.
    pub addresses: PerFamily<IpAddr>,
    /// A certificate signing request, as hex-encoded DER. It proves that the caller has the key, and only that is used.
    pub signing_request: String,
    pub machine_id: Option<String>,
    /// The MAC address of the first address's interface. With it, a host that asks again from a new address is not
    /// mistaken for a clone.
    pub mac: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum EnrolmentReply<T> {
    Granted(T),
    /// Another Node has the caller's address, and its kubelet may still be running.
    AddressInUse {
        node: String,
        /// The `renewTime` of that Node's lease. If a later reply has another value, the kubelet is running.
        renew_time: String,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub name: NodeName,
    /// The address of another host that has the caller's machine-id.
    pub same_machine_id_at: Option<IpAddr>,
}
