//! The host's network, and the connections that the agent makes and accepts.

pub mod accept;
pub mod cni;
pub mod cni_links;
pub mod grpc;
pub mod https;
pub mod links;
pub mod probe;
pub mod sockets;
