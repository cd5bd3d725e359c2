//! Bounded HTTP servers, their certificates, and probes for monitoring. It knows nothing of what they serve.

mod certificate;
mod listen;
mod monitor;

pub use certificate::{BadCertificate, Certificate};
pub use listen::{host_of, open_files_limit, serve};
pub use monitor::{Metrics, latency_histogram, monitor};
