//! Tests of the `vinelog` binary and the client, against real servers on loopback.

mod crashes;
mod example;
mod forging;
mod full_disk;
mod harness;
mod importing;
mod keys;
mod liar;
mod limits;
mod lying;
mod offline;
mod people;
mod reading;
mod retention;
mod rights;
mod serving;
mod sharing;
mod sharing_a_home;
mod wire;
