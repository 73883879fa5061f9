//! Tests on one shared cluster of three control planes and two workers, which `bootstrap` sets up by itself.

mod absent_peers;
mod edits;
mod joining;
mod leaving;
mod service;
mod shared_cluster;
