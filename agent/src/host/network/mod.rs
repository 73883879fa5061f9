//! The host's network, and the connections that the agent makes and accepts.

/// Accepts TCP connections, within limits.
pub mod accept;
/// Reads the files that the CNI plugin keeps on the host.
pub mod cni_files;
/// The names of the interfaces that CNI plugins and kube-proxy create.
pub mod cni_links;
/// A minimal gRPC client.
pub mod grpc;
/// The HTTP client for the cluster's API servers, etcd and kubelets.
pub mod https;
/// The host's interfaces, addresses and routes.
pub mod links;
/// Asks with ARP or neighbour discovery who has an address.
pub mod neighbours;
/// The result of a TCP connection attempt.
pub mod reachability;
/// The ways in which a request can fail.
pub mod request_error;
/// Finds the sockets that listen on given ports, and their processes.
pub mod sockets;
/// Resolves names, probes TCP ports and opens TCP connections.
pub mod tcp;
