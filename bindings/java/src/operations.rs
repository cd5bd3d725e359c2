//! What Java can ask of each kind of object.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use futures::FutureExt;
use parking_lot::Mutex;
use vinelog_client::{Joining, Log, Record, Retention, Timestamp};
use vinelog_handles::{Fault, MailboxHandle, Making, Outcome, Range, ReaderHandle, Session, WriterHandle, notices};

use crate::objects::{self, Object, Owed};
use crate::{DONE, TICK};

/// About this much of records crosses at once.
const BATCH_BYTES: usize = 128 << 10;

struct Arguments<'a>(&'a [u8]);

pub(crate) async fn perform(handle: i64, request: Vec<u8>) -> Outcome<Vec<u8>> {
    let mut args = Arguments(&request);
    let name: String = args.next()?;
    if name == "open" {
        let (home, servers): (Option<String>, Option<String>) = args.next()?;
        let session = Session::open(home.map(Into::into), servers.as_deref(), notices::push)?;
        return done(objects::add(Object::Client(Arc::new(session))));
    }
    match &*objects::get(handle)? {
        Object::Client(session) => of_client(session, &name, args).await,
        Object::Log(session, log) => of_log(session, log, &name, args).await,
        Object::Writer(writer, acks) => of_writer(writer, acks, &name, args).await,
        Object::Reader(reader) => of_reader(reader, &name, args).await,
        Object::Mailbox(mailbox) => of_mailbox(mailbox, &name, args).await,
    }
}

pub(crate) fn try_send(handle: i64, data: &[u8], time_ns: Option<i64>) -> bool {
    let Ok(object) = objects::get(handle) else { return false };
    let Object::Writer(writer, acks) = &*object else { return false };
    writer.try_send(data, time_ns).ok().flatten().map(|ack| acks.lock().push_back(Owed::Waiting(ack))).is_some()
}

async fn of_client(session: &Arc<Session>, name: &str, mut args: Arguments<'_>) -> Outcome<Vec<u8>> {
    if name == "close" {
        return done(session.close().await?);
    }
    let client = session.client()?;
    match name {
        "join" => done(client.join(&args.next::<String>()?, Joining::default()).await?),
        "sync" => done(session.sync().await?),
        "create" => {
            let (name, is_public, may_exist, meta, keep_seconds, keep_bytes, replicas): (String, _, _, _, _, _, _) =
                args.next()?;
            let making = Making { is_public, may_exist, meta, keep_seconds, keep_bytes, replicas, ..Making::default() };
            described(session, session.create(&name, making).await?)
        }
        "log" => described(session, client.log(&args.next::<String>()?).await?),
        "read" => {
            let (logs, range) = (args.next::<String>()?, args.range()?);
            done(objects::add(Object::Reader(client.read(&logs, range.into()).await?.into())))
        }
        "put" => {
            let (key, value, ttl_ms): (String, Vec<u8>, u64) = args.next()?;
            done(ms(client.put(key, value, Duration::from_millis(ttl_ms)).await?))
        }
        "get" => {
            let (key, by): (String, Option<String>) = args.next()?;
            let values = client.get(key, by.as_deref()).await?.collect().await?;
            done(values.into_iter().map(|value| (value.data, value.author, ms(value.expires))).collect::<Vec<_>>())
        }
        "remove" => done(client.remove(args.next::<String>()?, args.next::<Vec<u8>>()?).await?),
        "sendMail" => {
            let (to, body, token): (Vec<String>, Vec<u8>, Option<String>) = args.next()?;
            done(session.send_mail(&to, body, token.as_deref()).await?)
        }
        "mailbox" => done(objects::add(Object::Mailbox(session.mailbox(args.next()?)?))),
        _ => Err(mismatch()),
    }
}

async fn of_log(session: &Session, log: &Log, name: &str, mut args: Arguments<'_>) -> Outcome<Vec<u8>> {
    session.client()?;
    match name {
        "append" => done(session.append(log, &args.next::<Vec<u8>>()?, args.next()?).await?),
        "writer" => done(objects::add(Object::Writer(session.writer(log.clone()).await?, Mutex::default()))),
        "read" => done(objects::add(Object::Reader(log.read(args.range()?.into()).await?.into()))),
        "get" => Ok(batch(Some(log.get(args.next()?).await?), || None)),
        "info" => done(session.info(log).await.map(|info| (info.size, info.first, info.checkpoint))?),
        "backlog" => done(log.backlog()?.waiting),
        _ => Err(mismatch()),
    }
}

async fn of_writer(
    writer: &WriterHandle,
    acks: &Mutex<VecDeque<Owed>>,
    name: &str,
    mut args: Arguments<'_>,
) -> Outcome<Vec<u8>> {
    match name {
        "send" => {
            let ack = writer.send(&args.next::<Vec<u8>>()?, args.next()?).await?;
            acks.lock().push_back(Owed::Waiting(ack));
            done(())
        }
        // The numbers of the oldest record and of up to `most` in all, or the fault of the oldest alone.
        "acks" => {
            let most = args.next::<u32>()? as usize;
            let oldest = acks.lock().pop_front().ok_or_else(mismatch)?;
            let mut numbers = vec![oldest.resolved().await?];
            let mut acks = acks.lock();
            while let Some(n) = acks.front_mut().filter(|_| numbers.len() < most).and_then(Owed::number) {
                numbers.push(n);
                acks.pop_front();
            }
            done(numbers)
        }
        "flush" => done(writer.flush().await?),
        "close" => done(writer.close().await?),
        _ => Err(mismatch()),
    }
}

async fn of_reader(reader: &ReaderHandle, name: &str, mut args: Arguments<'_>) -> Outcome<Vec<u8>> {
    match name {
        "next" => {
            let (timeout_ms, is_batched): (Option<u64>, bool) = args.next()?;
            let first = Fault::within(timeout_ms.map(Duration::from_millis), reader.next()).await?;
            Ok(batch(first, || is_batched.then(|| reader.next_ready()).flatten()))
        }
        "ready" => done(tokio::time::timeout(TICK, reader.ready()).await.is_ok()),
        "hasNext" => done(reader.has_next().await?),
        "commit" => done(reader.commit().await?),
        "close" => reader.close().map(done).await,
        _ => Err(mismatch()),
    }
}

async fn of_mailbox(mailbox: &MailboxHandle, name: &str, mut args: Arguments<'_>) -> Outcome<Vec<u8>> {
    match name {
        "next" => {
            let next = Fault::within(args.next::<Option<u64>>()?.map(Duration::from_millis), mailbox.next()).await?;
            done(next.map(|mail| {
                (
                    mail.id.to_string(),
                    mail.from,
                    mail.to,
                    ms(mail.time),
                    mail.returns.map(|id| id.to_string()),
                    mail.body,
                )
            }))
        }
        "ready" => done(tokio::time::timeout(TICK, mailbox.ready()).await.is_ok()),
        "hasNext" => done(mailbox.has_next().await?),
        "acknowledge" => done(mailbox.acknowledge(&args.next::<String>()?).await?),
        "close" => mailbox.close().map(done).await,
        _ => Err(mismatch()),
    }
}

/// A log's name, then records of that log to the end of the reply. Those that are ready together are of one log.
fn batch(first: Option<Record>, more: impl FnMut() -> Option<Record>) -> Vec<u8> {
    let mut reply = encode(&(DONE, first.as_ref().map_or("", |record| record.log.name().as_str())));
    for Record { n, time_ns, data, .. } in first.into_iter().chain(std::iter::from_fn(more)) {
        (n, time_ns, &data[..]).serialize(&mut reply).expect("writing to memory cannot fail");
        if reply.len() >= BATCH_BYTES {
            break;
        }
    }
    reply
}

fn described(session: &Arc<Session>, log: Log) -> Outcome<Vec<u8>> {
    let (handle, metadata) = (objects::add(Object::Log(session.clone(), log.clone())), log.metadata());
    let seconds = if let Retention::Seconds(seconds) = metadata.keep { Some(seconds) } else { None };
    let bytes = if let Retention::Bytes(bytes) = metadata.keep { Some(bytes) } else { None };
    done((handle, log.name().as_str(), log.id().to_string(), metadata.public, &metadata.meta, seconds, bytes))
}

fn done(value: impl BorshSerialize) -> Outcome<Vec<u8>> {
    Ok(encode(&(DONE, value)))
}

pub(crate) fn encode(value: &impl BorshSerialize) -> Vec<u8> {
    borsh::to_vec(value).expect("writing to memory cannot fail")
}

fn ms(time: Timestamp) -> i64 {
    time.as_millisecond()
}

fn mismatch() -> Fault {
    Fault::bad_input("the jar's classes and its native library do not match")
}

impl Arguments<'_> {
    fn next<T: BorshDeserialize>(&mut self) -> Outcome<T> {
        T::deserialize(&mut self.0).map_err(|_| mismatch())
    }

    fn range(&mut self) -> Outcome<Range> {
        let (from, count, since_ns, until_ns, follows, cursor, owner) = self.next()?;
        Ok(Range { from, count, since_ns, until_ns, follows, cursor, owner })
    }
}
