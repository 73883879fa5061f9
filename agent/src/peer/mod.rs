//! How agents talk to each other.

pub mod claim;
pub mod connection;
pub mod founding;
pub mod protocol;
pub mod standing;
pub mod tls;
pub mod vetoes;
pub mod visit;
pub mod wire;
