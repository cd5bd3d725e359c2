//! The store against a plain model, on a disk that fails.

mod damage;
mod faults;
mod model;
mod reading;
mod replicas;
mod retention;
