//! The input files and their kinds.

pub mod kind;
