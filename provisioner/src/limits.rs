//! Size limits for the cluster file, and for the files that `joinwright import` reads.
//!
//! docs/cluster-file.md lists the cluster file's limits.

/// The maximum number of nodes in a cluster.
pub const MAX_NODES: usize = 10_000;

/// The maximum number of control planes. Nodes with the role etcd have the same limit. Every node's rendered files list
/// all of these nodes, so their number multiplies the size of the output.
pub const MAX_CONTROL_PLANES_OR_ETCD_NODES: usize = 32;

/// The maximum number of pools.
pub const MAX_POOLS: usize = 100;

/// The maximum number of nodes in a cluster file that does not set `network.nodeSubnets`.
pub const MAX_NODES_WITHOUT_SUBNETS: usize = 100;

/// The maximum number of subnets in `network.nodeSubnets`, and in `network.adminSubnets`.
pub const MAX_NODE_SUBNETS: usize = 256;

/// The maximum size of `firewall.extraPorts`, where a port counts once for each address or subnet in its `from`.
pub const MAX_EXTRA_PORTS: usize = 256;

/// The maximum number of items in `files`, and of manifests.
pub const MAX_FILES_OR_MANIFESTS: usize = 256;

/// The maximum size of `files` and the manifests together. A bundle with all of them must still fit into an archive
/// that the agent reads.
pub const MAX_FILE_AND_MANIFEST_BYTES: usize = 14 << 20;

/// The maximum depth of nested lists and maps in a Kubernetes manifest. The schemas of CRDs are deep.
pub const MAX_MANIFEST_NESTING_DEPTH: usize = 100;

/// The maximum depth of nested YAML lists and maps. `import` also applies it to folders and inventory groups.
pub const MAX_NESTING_DEPTH: usize = 32;

/// The maximum number of values in a YAML file, with its aliases expanded.
pub const MAX_EXPANDED_VALUES: usize = 1_000_000;

/// The maximum size of the text in a YAML file, with its aliases expanded.
pub const MAX_EXPANDED_BYTES: usize = 32 << 20;

/// The maximum number of files that one `import` reads.
pub const MAX_IMPORTED_FILES: usize = 200_000;

/// The maximum total size of the files that one `import` reads.
pub const MAX_IMPORTED_BYTES: usize = 512 << 20;
