//! The client's example.

use crate::harness::Net;

#[expect(dead_code, reason = "the test stands in for `main`")]
#[path = "../../../client/examples/thermostat.rs"]
mod thermostat;

#[tokio::test]
async fn the_thermostat_switches_its_heater() {
    let net = Net::start();
    thermostat::run(&net.client()).await.unwrap();
    assert_eq!(net.ok(&["read", "thermostat/command"]), "on\noff\non\noff\n");
    assert!(net.ok(&["read", "thermostat/temperature"]).starts_with("19.75\n19.5\n"));
}
