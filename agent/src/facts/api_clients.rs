//! Makes clients for the API server, from an address and one of the credentials that this host has.
//!
//! The *bundle* is the set of files that `joinwright render` made for this node.

use anyhow::Context;
use joinwright_model::net::Endpoint;
use joinwright_model::paths::CLUSTER_CA;
use joinwright_model::ports::API_SERVER;

use super::{FactError, FactResult, Facts};
use crate::host::network::https::{Credentials, HttpClient};
use crate::host::network::request_error::RequestError;
use crate::host::systemd::flag_value;
use crate::kube::client::ApiClient;
use crate::kube::kubeadm::{ADMIN_KUBECONFIG, read_static_pod};
use crate::kube::kubeconfig::Kubeconfig;

impl Facts {
    /// Makes a client for the API endpoint, with the kubelet's credentials.
    pub fn kubelet_client(&self) -> FactResult<ApiClient> {
        self.api_endpoint_client(self.kubelet_credentials())
    }

    /// Makes a client for this control plane's own API server, with the credentials in kubeadm's admin.conf.
    pub fn admin_client(&self) -> FactResult<ApiClient> {
        let kubeconfig =
            Kubeconfig::read(ADMIN_KUBECONFIG)?.with_context(|| format!("there is no usable {ADMIN_KUBECONFIG}"))?;
        let credentials = self.certificate_credentials(kubeconfig.client_certificate_and_key()?)?;
        self.own_api_server_client(Ok(credentials)).map_err(|error| FactError {
            explained_by_check: error.explained_by_check.or(Some("cluster.api-server")),
            ..error
        })
    }

    /// Runs `requests` with [`Self::admin_client`]. The message of a failed request starts with `error_prefix`.
    pub fn read_as_admin<T>(
        &self,
        error_prefix: &str,
        requests: impl AsyncFnOnce(&HttpClient) -> Result<T, RequestError>,
    ) -> FactResult<T> {
        let result = self.admin_client()?.request(error_prefix, requests);
        result.map_err(|error| FactError::explained_by_check("cluster.api-server", error))
    }

    /// Makes a client for the API endpoint. If the endpoint and `credentials` both give an error, the endpoint's error
    /// is returned.
    pub(super) fn api_endpoint_client(&self, credentials: FactResult<Credentials>) -> FactResult<ApiClient> {
        Ok(ApiClient {
            endpoint: self.api_endpoint()?.clone(),
            credentials: credentials?,
        })
    }

    /// Makes a client for this control plane's own API server, with no load balancer in between. If that server's
    /// address and `credentials` both give an error, the address's error is returned.
    pub(super) fn own_api_server_client(&self, credentials: FactResult<Credentials>) -> FactResult<ApiClient> {
        self.ensure_host_has_bundle_address()?;
        let pod = read_static_pod("kube-apiserver")?.context("this host has no manifest for an API server")?;
        let command = pod.command_words();
        let address = flag_value(&command, "advertise-address")
            .and_then(|text| text.parse().ok())
            .context("the API server's manifest has no advertise-address")?;
        let port = flag_value(&command, "secure-port")
            .and_then(|text| text.parse().ok())
            .unwrap_or(API_SERVER);
        Ok(ApiClient {
            endpoint: Endpoint::from_address(address, port),
            credentials: credentials?,
        })
    }

    /// Returns the API endpoint. Fails if it is not known, or if the agent must send no packets because the installed
    /// bundle seems to be another host's.
    pub(super) fn api_endpoint(&self) -> FactResult<&Endpoint> {
        self.ensure_host_has_bundle_address()?;
        let endpoint = self.expected.endpoint.as_ref();
        endpoint.ok_or_else(|| FactError::explained_by_check("host.discovery", "the API endpoint is not known"))
    }

    /// Returns credentials that identify no client. They verify the server if this host knows its cluster's CA.
    pub(super) fn anonymous_credentials(&self) -> FactResult<Credentials> {
        Ok(Credentials {
            ca_pem: self.read_cluster_ca()?,
            ..Credentials::default()
        })
    }

    /// Returns credentials with a client certificate. `certificate_and_key` is PEM.
    pub(super) fn certificate_credentials(&self, certificate_and_key: Vec<u8>) -> FactResult<Credentials> {
        Ok(Credentials {
            client_pem: Some(certificate_and_key),
            ..self.anonymous_credentials()?
        })
    }

    pub fn kubelet_credentials(&self) -> FactResult<Credentials> {
        let kubeconfig = Kubeconfig::read_for_kubelet()?.context("the kubelet has no kubeconfig")?;
        self.certificate_credentials(kubeconfig.client_certificate_and_key()?)
    }

    /// Reads the cluster's CA from the bundle or, on a joined node without a bundle, from the kubelet's kubeconfig.
    fn read_cluster_ca(&self) -> FactResult<Option<Vec<u8>>> {
        if self.expected.has_bundle() {
            return Ok(Some(self.read_required_file(CLUSTER_CA)?));
        }
        if self.expected.has_joined()
            && let Some(kubeconfig) = Kubeconfig::read_for_kubelet()?
        {
            return Ok(Some(kubeconfig.ca_pem()?));
        }
        Ok(None)
    }
}
