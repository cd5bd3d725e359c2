//! The native part of the Python package. Each operation returns a `Call`, which the package waits for or awaits.

mod call;
mod client;
mod log;
mod registry;
mod streams;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::call::{Bell, Call};
    #[pymodule_export]
    use crate::client::Client;
    #[pymodule_export]
    use crate::log::{Log, check_receipt};
    #[pymodule_export]
    use crate::registry::Registry;
    #[pymodule_export]
    use crate::streams::{Ack, Announcement, Mailbox, Reader, Record, Writer};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
