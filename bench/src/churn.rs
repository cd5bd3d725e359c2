//! Values on many servers, which are replaced one by one.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use vinelog_client::Client;

use crate::network::Network;
use crate::registry::Figures;
use crate::report::Target;
use crate::values::TTL;

const SERVERS: usize = 30;
const REPLACE_EVERY: Duration = Duration::from_secs(10);
const REPLACEMENTS: u32 = 30;
const FIRST_VALUES: u64 = 2000;
const PUT_PAUSE: Duration = Duration::from_millis(50);
const GET_PAUSE: Duration = Duration::from_millis(40);
const READERS: usize = 4;

/// A get that fails counts as wrong.
pub(crate) async fn run(binary: &Path, folder: &Path) -> Result<Figures> {
    let mut network = Network::start(binary, folder, SERVERS).await?;
    let client = network.admin.clone();
    for n in 0..FIRST_VALUES {
        client.put(n.to_string(), n.to_string(), TTL).await?;
    }
    let (accepted, gets, wrong) = (RefCell::new(Vec::from_iter(0..FIRST_VALUES)), Cell::new(0), Cell::new(0));
    let (tried, mut rng) = (Cell::new(FIRST_VALUES), fastrand::Rng::with_seed(1));
    let put = async {
        loop {
            let n = tried.replace(tried.get() + 1);
            if client.put(n.to_string(), n.to_string(), TTL).await.is_ok() {
                accepted.borrow_mut().push(n);
            }
            tokio::time::sleep(PUT_PAUSE).await;
        }
    };
    let get = async |_| loop {
        let n = fastrand::choice(accepted.borrow().iter().copied()).unwrap_or(0);
        let is_right = is_there(&client, n).await;
        gets.update(|count| count + 1);
        wrong.update(|count| count + u32::from(!is_right));
        tokio::time::sleep(GET_PAUSE).await;
    };
    let started = Instant::now();
    let replace = async {
        for round in 1..=REPLACEMENTS {
            network.replace(rng.usize(..SERVERS)).await?;
            tokio::time::sleep_until((started + REPLACE_EVERY * round).into()).await;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        replaced = replace => replaced?,
        _ = futures::future::join(put, futures::future::join_all((0..READERS).map(get))) => {}
    }
    let (accepted, mut lost) = (accepted.take(), 0);
    for n in &accepted {
        lost += u32::from(!is_there(&client, *n).await);
    }
    Ok(vec![
        (format!("{SERVERS} servers, one replaced every 10 s: puts accepted"), accepted.len() as f64, None),
        ("Puts that failed".to_owned(), (tried.get() - 1).saturating_sub(accepted.len() as u64) as f64, None),
        ("Accepted values lost".to_owned(), lost.into(), Some(Target::AtMost(0.0))),
        ("Gets meanwhile".to_owned(), gets.get().into(), None),
        (
            "Gets right, %".to_owned(),
            100.0 - 100.0 * f64::from(wrong.get()) / f64::from(gets.get()),
            Some(Target::AtLeast(99.9)),
        ),
    ])
}

async fn is_there(client: &Client, n: u64) -> bool {
    let values = async { client.get(n.to_string(), None).await?.collect().await }.await;
    let is_there = matches!(values.as_deref(), Ok([value]) if value.data == n.to_string().as_bytes());
    if !is_there {
        eprintln!("key {n}: {values:?}");
    }
    is_there
}
