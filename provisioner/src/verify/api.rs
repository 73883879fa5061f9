//! The client with which `verify` calls an API server. Every request has a time limit.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_model::net::Endpoint;
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::{Api, Client, Config};
use serde_json::Value as Json;
use tokio::io::AsyncReadExt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than any script in a pod takes.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 4096;

/// Why a request failed.
#[derive(Debug)]
pub struct RequestError {
    /// The HTTP status, if the API server answered.
    pub status: Option<u16>,
    message: String,
}

impl fmt::Display for RequestError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for RequestError {}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self {
                status: Some(status.code),
                message: status.message,
            },
            other => Self::without_answer(anyhow!(other).root_cause()),
        }
    }
}

impl RequestError {
    fn without_answer(message: impl ToString) -> Self {
        Self {
            status: None,
            message: message.to_string(),
        }
    }
}

/// Awaits a request, for a limited time.
pub async fn call<T, E: Into<RequestError>>(request: impl Future<Output = Result<T, E>>) -> Result<T, RequestError> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(result) => result.map_err(Into::into),
        Err(_elapsed) => Err(RequestError::without_answer(format!(
            "no answer within {} s",
            REQUEST_TIMEOUT.as_secs()
        ))),
    }
}

/// What a command in a pod printed, and whether it succeeded.
pub struct CommandOutput {
    pub succeeded: bool,
    pub text: String,
}

/// One API server, or the endpoint in front of all of them.
pub struct ApiServer {
    pub client: Client,
}

impl ApiServer {
    /// Makes a client for `endpoint`, with the CA and the user of `kubeconfig`. Like `status`, it uses no proxy.
    pub fn new(endpoint: &Endpoint, kubeconfig: &Json) -> Result<Self> {
        // This fails only if a provider is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

        let ca = kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"].as_str();
        let ca_certificates = pem::parse_many(BASE64_STANDARD.decode(ca.context("the kubeconfig has no CA")?)?)?;

        let mut config = Config::new(format!("https://{endpoint}").parse()?);
        config.root_cert = Some(ca_certificates.into_iter().map(pem::Pem::into_contents).collect());
        config.auth_info = serde_json::from_value(kubeconfig["users"][0]["user"].clone())?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // Its retries would hide the error with which the API server answers for a pod that it cannot reach.
        config.default_retry = false;
        Ok(Self {
            client: config.try_into()?,
        })
    }

    pub async fn require_answer(&self) -> Result<(), RequestError> {
        call(self.client.apiserver_version()).await.map(drop)
    }

    pub fn pods(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Returns the body of a GET request.
    pub async fn get_text(&self, path: &str) -> Result<String, RequestError> {
        let request = http::Request::get(path).body(Vec::new());
        call(self.client.request_text(request.map_err(RequestError::without_answer)?)).await
    }

    /// Runs `command` in a pod, as `kubectl exec` does. The output is its standard output.
    pub async fn exec(&self, namespace: &str, pod: &str, command: Vec<String>) -> Result<CommandOutput, RequestError> {
        call(async {
            let only_stdout = AttachParams::default().stderr(false);
            let mut process = self.pods(namespace).exec(pod, command, &only_stdout).await?;
            let mut bytes = Vec::new();
            if let Some(stdout) = process.stdout() {
                let read = stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
                read.map_err(RequestError::without_answer)?;
            }
            let status = match process.take_status() {
                Some(status) => status.await.unwrap_or_default(),
                None => Default::default(),
            };

            let succeeded = status.status.as_deref() == Some("Success");
            if !succeeded && status.reason.as_deref() != Some("NonZeroExitCode") {
                let message = status.message.unwrap_or("the connection was closed".to_owned());
                return Err(RequestError::without_answer(message));
            }
            Ok(CommandOutput {
                succeeded,
                text: String::from_utf8_lossy(&bytes).trim().to_owned(),
            })
        })
        .await
    }
}
