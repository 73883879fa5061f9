//! The ways in which a request to an API server, etcd, a kubelet or another agent can fail.

use std::error::Error;
use std::{fmt, io};

use rustls::CertificateError;

use super::reachability::Reachability;

/// Why a request got no usable reply.
///
/// The message is a clause in which "it" is the server, so a caller puts the server's name before it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RequestError {
    /// The server's name does not resolve, for this reason.
    Dns(String),
    /// No TCP connection could be opened.
    Connection(Reachability),
    /// This host's certificate, key or CA file is unusable, for this reason.
    Credentials(String),
    /// The server's certificate is not signed by the expected CA.
    UnknownCa,
    /// This host refuses the server's certificate for another reason, such as its names or its dates.
    ServerCertificate(String),
    /// The server refuses this host's certificate, with this TLS alert.
    ClientCertificate(String),
    /// The request used TLS, and the server does not.
    NotTls,
    /// The request used plain HTTP, and the server needs TLS.
    OnlyTls,
    /// The server is an etcd that serves gRPC on this port, but not HTTP.
    OnlyGrpc,
    /// The server accepted the connection, and closed it without a reply.
    Closed,
    /// The server accepted the connection, and did not reply in time.
    Timeout,
    /// The server replied with this HTTP error status and message.
    Status(u16, String),
    Other(String),
}

impl RequestError {
    /// The error for a successful reply whose body cannot be parsed.
    pub fn unexpected_reply() -> Self {
        Self::Other("its reply is not in the expected format".to_owned())
    }

    /// Converts the TLS error among the causes of `error`. Returns `None` if there is none.
    pub fn from_tls_error(error: &(dyn Error + 'static)) -> Option<Self> {
        let tls_error = error_chain(error).find_map(|cause| cause.downcast_ref::<rustls::Error>())?;
        let request_error = match tls_error {
            rustls::Error::InvalidCertificate(reason) if is_from_other_ca(reason) => Self::UnknownCa,
            rustls::Error::InvalidCertificate(reason) => Self::ServerCertificate(reason.to_string()),
            rustls::Error::AlertReceived(alert) => Self::ClientCertificate(format!("{alert:?}")),
            rustls::Error::InvalidMessage(_) => Self::NotTls,
            other => Self::Other(other.to_string()),
        };
        Some(request_error)
    }
}

/// Whether the error means that another CA signed the certificate.
///
/// A bad signature counts too, because that is the error if the other CA has the same name as the expected CA.
fn is_from_other_ca(error: &CertificateError) -> bool {
    matches!(
        error,
        CertificateError::UnknownIssuer
            | CertificateError::BadSignature
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
    )
}

impl fmt::Display for RequestError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(reason) => write!(formatter, "its name does not resolve: {reason}"),
            Self::Connection(reachability) => reachability.fmt(formatter),
            Self::Credentials(reason) => write!(formatter, "this host's certificate or key is unusable: {reason}"),
            Self::UnknownCa => write!(formatter, "its certificate comes from another CA"),
            Self::ServerCertificate(reason) => write!(formatter, "its certificate is refused: {reason}"),
            Self::ClientCertificate(alert) => write!(formatter, "it refuses this host's certificate ({alert})"),
            Self::NotTls => write!(formatter, "the server on that port does not speak TLS"),
            Self::OnlyTls => write!(formatter, "the server on that port speaks only TLS"),
            Self::OnlyGrpc => write!(
                formatter,
                "etcd serves only gRPC on that port, as it does when listen-client-http-urls is set"
            ),
            Self::Closed => write!(formatter, "it accepts the connection and closes it"),
            Self::Timeout => write!(formatter, "it accepts the connection and does not answer in time"),
            Self::Status(code, message) => write!(formatter, "it answers HTTP {code}: {message}"),
            Self::Other(reason) => formatter.write_str(reason),
        }
    }
}

impl Error for RequestError {}

/// Returns the message of the innermost cause of `error`.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error_chain(error).last().map(ToString::to_string).unwrap_or_default()
}

/// Iterates over `error` and its causes, from the outermost to the innermost.
fn error_chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| direct_cause(error))
}

fn direct_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>() {
        // The `source` of an `io::Error` would skip the error that it wraps.
        Some(io_error) => Some(io_error.get_ref()?),
        None => error.source(),
    }
}
