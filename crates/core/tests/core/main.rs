//! Tests of the formats: against public vectors, against plain reference code, and with damaged input.

mod secrecy;
mod signatures;
mod trees;
mod vectors;

use vinelog_core::Leaves;
use vinelog_core::leaves::LeavesBuilder;

fn leaves<D: AsRef<[u8]>>(records: impl IntoIterator<Item = (i64, D)>) -> Leaves {
    let mut builder = LeavesBuilder::default();
    records.into_iter().for_each(|(time, data)| builder.push(time, data.as_ref()));
    builder.finish()
}
