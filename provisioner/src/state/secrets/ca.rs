//! Names the certificate authorities of a cluster.

/// One of a cluster's certificate authorities.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ca {
    /// Kubernetes' main CA.
    Cluster,
    /// Kubernetes' CA for the API aggregation layer.
    FrontProxy,
    /// Signs the certificates of etcd's members and clients.
    Etcd,
    /// Signs the certificates of joinwright's agents.
    Agent,
    /// An intermediate CA below `Agent`, with which the control planes sign the certificates of the pools' agents.
    Pool,
}

impl Ca {
    /// The self-signed CAs.
    pub(super) const ROOTS: [Self; 4] = [Self::Cluster, Self::FrontProxy, Self::Etcd, Self::Agent];

    /// The CA's path in the secrets folder, without `.crt` or `.key`.
    ///
    /// Except for `agent-ca` and `pool-ca`, the names are kubeadm's, so that its pki folder can be copied in.
    pub fn file_stem(self) -> &'static str {
        match self {
            Self::Cluster => "ca",
            Self::FrontProxy => "front-proxy-ca",
            Self::Etcd => "etcd/ca",
            Self::Agent => "agent-ca",
            Self::Pool => "pool-ca",
        }
    }

    pub(super) fn common_name(self) -> &'static str {
        match self {
            Self::Cluster => "kubernetes",
            Self::FrontProxy => "front-proxy-ca",
            Self::Etcd => "etcd-ca",
            Self::Agent => "joinwright-agent-ca",
            Self::Pool => joinwright_model::pool::POOL_CA_NAME,
        }
    }
}
