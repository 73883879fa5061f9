//! One cluster of five nodes, made by `bootstrap` alone. The tests take turns on it.

mod absent_peers;
mod edits;
mod formation;
mod joining;
mod leaving;
mod service;
