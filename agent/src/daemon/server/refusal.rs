//! The error with which the agent's server refuses a request.

use http::StatusCode;

/// An HTTP error status, and a reason that is sent as the body. The calling agent shows the reason to its user.
pub struct Refusal {
    pub status: StatusCode,
    pub reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self {
            status,
            reason: reason.to_string(),
        }
    }

    /// The request is malformed.
    pub fn bad_request(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    /// The request is not allowed. The caller takes this as final, and does not try again.
    pub fn forbidden(reason: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, reason)
    }

    /// The request cannot be served yet, and may succeed later.
    pub fn unavailable(reason: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    /// Something failed on this host.
    pub fn internal_error(reason: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    }
}
