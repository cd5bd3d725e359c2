//! Mail: SMTP beside Postfix, one message to a large group, and memory while a million wait.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use vinelog_client::{Client, Home, Options, Role};

use crate::load::per_second;
use crate::network::Network;
use crate::postfix::Postfix;
use crate::process::Process;
use crate::registry::Figures;
use crate::report::{Target, median};
use crate::values::{TTL, member};

const SENDERS: usize = 20;
const MESSAGES_EACH: usize = 500;
const MESSAGE_BYTES: usize = 1024;
const GROUP: usize = 10_000;
const MANY: usize = 1_000_000;
const INBOXES: usize = 100;

/// `folder` makes an empty folder.
pub(crate) async fn smtp(
    binary: &Path,
    folder: &dyn Fn() -> std::io::Result<tempfile::TempDir>,
    rounds: u32,
) -> Result<Figures> {
    let (names, count) = (names(SENDERS), SENDERS * MESSAGES_EACH);
    let (mut own, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let place = folder()?;
        let postfix = Postfix::start(place.path(), &names)?;
        let deliver = async { submit_from_all(&postfix.address, &names, false).await.and(postfix.drained().await) };
        peer.push(per_second(count as u64, deliver).await?);
        ensure!(postfix.delivered()? == count, "Postfix delivered {} of {count}", postfix.delivered()?);
        drop((postfix, place));

        let place = folder()?;
        let server = Process::serve(binary, place.path(), &["--smtp", "127.0.0.1:0"])?;
        let (admin, mut users) = (Client::with(Options::new(Home::at(place.path())))?, Vec::new());
        for name in &names {
            users.push_mut(member(&admin, place.path(), name).await?).set_password(None, name).await?;
        }
        let (_, address) = server.address.split_once("smtp=").context("vinelog serves no SMTP")?;
        own.push(per_second(count as u64, submit_from_all(address, &names, true)).await?);
        let delivered: u64 = try_join_all(users.iter().map(Client::poll_mail)).await?.iter().sum();
        ensure!(delivered == count as u64, "Vinelog delivered {delivered} of {count}");
    }
    let (own, peer) = (median(own), median(peer));
    Ok(vec![
        (format!("Messages delivered from {SENDERS} senders over SMTP, a second"), own, None),
        ("Postfix, a second".to_owned(), peer, None),
        ("Delivery, × Postfix".to_owned(), own / peer, Some(Target::AtLeast(3.0))),
    ])
}

/// Each sender has one connection and one message under way, and writes to all users in turn.
async fn submit_from_all(address: &str, names: &[String], logs_in: bool) -> Result<()> {
    let submit = async |(first, name): (usize, &String)| {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let mut stream = BufReader::new(socket);
        say(&mut stream, "", &["220"]).await?;
        say(&mut stream, "EHLO bench.invalid\r\n", &["250"]).await?;
        if logs_in {
            say(
                &mut stream,
                &format!("AUTH PLAIN {}\r\n", BASE64_STANDARD.encode(format!("\0{name}\0{name}"))),
                &["235"],
            )
            .await?;
        }
        for to in names.iter().cycle().skip(first).take(MESSAGES_EACH) {
            say(
                &mut stream,
                &format!("MAIL FROM:<{name}@main>\r\nRCPT TO:<{to}@main>\r\nDATA\r\n"),
                &["250", "250", "354"],
            )
            .await?;
            let mut message = format!("From: <{name}@main>\r\nTo: <{to}@main>\r\nSubject: bench\r\n\r\n")
                + &format!("{:x<62}\r\n", "").repeat(16);
            message.truncate(MESSAGE_BYTES - 2);
            say(&mut stream, &format!("{}\r\n.\r\n", message.trim_end()), &["250"]).await?;
        }
        anyhow::Ok(())
    };
    try_join_all(names.iter().enumerate().map(submit)).await.map(drop)
}

async fn say(stream: &mut BufReader<TcpStream>, text: &str, codes: &[&str]) -> Result<()> {
    stream.write_all(text.as_bytes()).await?;
    for code in codes {
        let mut line = String::new();
        while line.is_empty() || line.starts_with("250-") {
            line.clear();
            ensure!(stream.read_line(&mut line).await? > 0, "the server hung up");
        }
        ensure!(line.starts_with(code), "the server said {line}");
    }
    Ok(())
}

/// A message is delivered when it has left the queue, which is when each inbox has it on two servers.
pub(crate) async fn group(binary: &Path, folder: &Path, rounds: u32) -> Result<Figures> {
    let network = Network::start(binary, folder, 3).await?;
    let (admin, mut names) = (&network.admin, names(GROUP));
    add_users(admin, &names[1..]).await?;
    let witness = member(admin, folder, &names[0]).await?;
    for size in [GROUP, GROUP / 2] {
        names.truncate(size);
        admin.create_group(&size.to_string()).await?;
        for part in names.chunks(1000) {
            admin.add_to_group(&size.to_string(), Role::Member, part).await?;
        }
    }
    let (mut times, mut most_copies) = ([Vec::new(), Vec::new()], 0);
    for (round, at) in (0..rounds).flat_map(|round| [(round, 0), (round, 1)]) {
        let (size, before) = ([GROUP / 2, GROUP][at], mail_bytes(admin).await?);
        let (body, started) = (format!("{:x<MESSAGE_BYTES$}", format!("round {round} to {size}")), Instant::now());
        admin.send_mail(&[size.to_string()], body.as_str()).await?;
        while !admin.mail_queue().await?.is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        times[at].push(started.elapsed().as_secs_f64() * 1e3);
        ensure!((mail_bytes(admin).await? - before) / 256 >= 2 * size as u64, "some inboxes lack the message");
        for server in 0..3 {
            let mut copies = 0;
            for file in folder.join(format!("{server}/server/mail")).read_dir()? {
                copies += String::from_utf8_lossy(&std::fs::read(file?.path())?).matches(&body).count();
            }
            most_copies = most_copies.max(copies);
        }
        // The servers check one delivery soon after, which must not fall into the time of the next.
        tokio::time::sleep(Duration::from_secs(4)).await;
    }
    ensure!(witness.poll_mail().await? == 2 * u64::from(rounds), "a member lacks a message");
    let [half, whole] = times.map(median);
    Ok(vec![
        ("One message to a group of 5,000 on three servers, ms".to_owned(), half, None),
        ("To 10,000, × that".to_owned(), whole / half, Some(Target::AtMost(3.0))),
        ("Most copies of its body on one server".to_owned(), most_copies as f64, Some(Target::AtMost(1.0))),
    ])
}

/// The inboxes have room for three quarters of the messages, and the rest wait in the queue.
pub(crate) async fn memory(binary: &Path, folder: &Path) -> Result<Figures> {
    let server = Process::serve(binary, folder, &["--inbox-limit", "15MB"])?;
    let (admin, names) = (Client::with(Options::new(Home::at(folder)))?, names(INBOXES));
    add_users(&admin, &names).await?;
    let (admin, names, started) = (&admin, &names, Instant::now());
    let send = |n: usize| async move {
        admin.send_mail(&names[n % INBOXES..][..1], vec![b'x'; MESSAGE_BYTES]).await.map(drop)
    };
    futures::stream::iter(0..MANY).map(send).buffer_unordered(128).try_collect::<()>().await?;
    let (rate, waiting) = (MANY as f64 / started.elapsed().as_secs_f64(), admin.servers().await?.remove(0).report);
    ensure!(waiting.is_some_and(|report| report.messages == MANY as u64), "not all messages wait");
    ensure!(!admin.mail_queue().await?.is_empty(), "no message is in the queue");
    Ok(vec![
        (
            "Server's peak memory with a million messages waiting, MB".to_owned(),
            server.peak_bytes()? as f64 / 1e6,
            Some(Target::AtMost(150.0)),
        ),
        ("Messages sent meanwhile, a second".to_owned(), rate, None),
    ])
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("user-{n}")).collect()
}

async fn add_users(admin: &Client, names: &[String]) -> Result<()> {
    Ok(futures::stream::iter(names)
        .map(|name| admin.add_user(name, TTL))
        .buffer_unordered(128)
        .map_ok(drop)
        .try_collect()
        .await?)
}

async fn mail_bytes(client: &Client) -> Result<u64> {
    Ok(client.usage().await?.servers.iter().filter_map(|(_, usage)| usage.map(|usage| usage.mail_bytes)).sum())
}
