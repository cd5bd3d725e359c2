//! A sensor, a controller and an actuator that talk only through logs.
//!
//! Start `vinelog serve`, then run `cargo run -p vinelog-client --example thermostat`. Each part would be a program of
//! its own in a real room. `vinelog read 'thermostat/*' --json` shows all that they said.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use vinelog_client::{Client, Error, Log, NewLog, Query, Reader, Result};

const TARGET_CELSIUS: f64 = 20.0;
/// The example ends once the heater has been switched this often.
const SWITCHES: u64 = 4;

#[tokio::main]
async fn main() -> Result<(), String> {
    async { run(&Client::open()?).await }.await.map_err(|error| error.to_string())
}

pub(crate) async fn run(client: &Client) -> Result<()> {
    let temperatures = open_or_create(client, "thermostat/temperature").await?;
    let commands = open_or_create(client, "thermostat/command").await?;
    // Followers get every record that comes after they were opened, and no stale command from before.
    let readings = temperatures.read(Query::new().follow()).await?;
    let orders = commands.read(Query::new().follow().count(SWITCHES)).await?;
    // This stands for the room: the actuator warms it, and the sensor feels that.
    let is_heated = AtomicBool::new(false);
    tokio::select! {
        ended = sensor(&temperatures, &is_heated) => ended,
        ended = controller(readings, &commands) => ended,
        ended = actuator(orders, &is_heated) => ended,
    }
}

async fn sensor(log: &Log, is_heated: &AtomicBool) -> Result<()> {
    let (writer, mut celsius) = (log.writer().await?, TARGET_CELSIUS);
    loop {
        celsius += if is_heated.load(Ordering::Relaxed) { 0.25 } else { -0.25 };
        match writer.append(celsius.to_string()).await {
            // Without a server the reading waits in the journal, and the sensor goes on.
            Ok(_) | Err(Error::Journaled { .. }) => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(error) => return Err(error),
        }
    }
}

async fn controller(mut readings: Reader, commands: &Log) -> Result<()> {
    let (writer, mut last) = (commands.writer().await?, "");
    while let Some(reading) = readings.next().await? {
        let command = match String::from_utf8_lossy(&reading.data).parse::<f64>() {
            Ok(celsius) if celsius <= TARGET_CELSIUS - 0.5 => "on",
            Ok(celsius) if celsius >= TARGET_CELSIUS + 0.5 => "off",
            _ => continue,
        };
        if std::mem::replace(&mut last, command) != command {
            writer.append(command).await?;
        }
    }
    writer.close().await
}

async fn actuator(mut orders: Reader, is_heated: &AtomicBool) -> Result<()> {
    while let Some(order) = orders.next().await? {
        is_heated.store(order.data == "on", Ordering::Relaxed);
        println!("command {} at {}: heater {}", order.n, order.time(), String::from_utf8_lossy(&order.data));
    }
    Ok(())
}

async fn open_or_create(client: &Client, name: &str) -> Result<Log> {
    match client.create(name, NewLog::default()).await {
        Err(Error::NameTaken(_)) => client.log(name).await,
        created => created,
    }
}
