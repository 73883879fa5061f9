//! The `converge` section of the cluster file.

use joinwright_model::InvalidValue;
use joinwright_model::net::parse_decimal;

use crate::yaml::{Field, impl_scalars, sections};

/// The lease that the nodes share lists every worker of a batch, and each of them renews it.
const MAX_BATCH_SIZE: u16 = 100;

sections! {
    /// The `converge` section.
    Converge {
        /// How many workers `joinwright-agent converge` changes at the same time. Default: 1.
        "workerBatchSize" worker_batch_size: Field<BatchSize>,
        /// Whether a drain may evict pods that have an emptyDir volume, whose data is then lost. Default: false.
        "deleteEmptyDirData" delete_empty_dir_data: Field<bool>,
    }
}

/// A number of workers.
#[derive(Debug)]
pub struct BatchSize(pub u16);

impl_scalars! {
    BatchSize: parse_batch_size => {"type": "integer", "minimum": 1, "maximum": MAX_BATCH_SIZE};
}

fn parse_batch_size(text: &str) -> Result<BatchSize, InvalidValue> {
    match parse_decimal(text) {
        Some(size @ 1..=MAX_BATCH_SIZE) => Ok(BatchSize(size)),
        _ => Err(InvalidValue::new(
            format!("this is not a number from 1 to {MAX_BATCH_SIZE}"),
            "Write how many workers may be out of service at the same time.",
        )),
    }
}
