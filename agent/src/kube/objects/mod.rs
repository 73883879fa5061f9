//! The parts of Kubernetes objects that the agent uses, and how to parse them from the API server's JSON.

mod node;
mod pod;
mod service;

pub use node::{Condition, Event, Lease, Node};
pub use pod::Pod;
pub use service::Service;
