//! A server that has the real one's key and data, and lies about the data.

use std::path::Path;
use std::sync::{Arc, Mutex};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tonic::{Request, Response, Status, Streaming};
use tower::ServiceExt;
use vinelog_core::encode;
use vinelog_core::value::Kept;
use vinelog_proto::dial::ROUTE;
use vinelog_proto::v1::logs_server::{Logs, LogsServer};
use vinelog_proto::v1::registry_server::{Registry, RegistryServer};
use vinelog_proto::v1::values_server::{Values, ValuesServer};
use vinelog_proto::v1::writes_server::{Writes, WritesServer};
use vinelog_proto::{tls, v1};
use vinelog_registry::{Answer, Question, Record, SignedChange};

use crate::harness::{Net, User};
use crate::wire::{Wire, identity};

/// What passes through the liar, which may change it.
pub enum Passing<'a> {
    Question(&'a mut Question),
    Answer(&'a Question, &'a mut Answer),
    Records(&'a mut Vec<Record>),
    Submitted(&'a SignedChange),
    Appending,
    ConsistencyRequest,
    ReadRequest(&'a mut v1::ReadRequest),
    LocateRequest(&'a mut v1::LocateRequest),
    Listing(&'a mut v1::Listing),
    Head(&'a mut v1::Head),
    /// With the leaf index of its first record.
    Chunk(u64, &'a mut v1::Chunk),
    Located(&'a mut v1::LocateReply),
    Values(&'a mut Vec<Kept>),
}

type Lie = Arc<Mutex<Box<dyn FnMut(Passing<'_>) + Send>>>;
type Reply<T> = Result<Response<T>, Status>;

pub struct Liar {
    /// The home, using the liar as its server.
    pub user: User,
    lie: Lie,
    _runtime: Runtime,
}

#[derive(Clone)]
struct Proxy {
    upstream: Wire,
    lie: Lie,
}

impl Liar {
    pub fn before(net: &Net) -> Self {
        Self::between(net, net)
    }

    /// The liar passes requests on with the user's own key, which stands in for having all of the server's data.
    pub fn between(user: &User, net: &Net) -> Self {
        Self::posing_as(user, &net.address, &net.data)
    }

    /// It routes connections to other servers as the real one does.
    pub fn posing_as(user: &User, address: &str, data: &Path) -> Self {
        let real = address.to_owned();
        let (runtime, lie): (_, Lie) = (Runtime::new().unwrap(), Arc::new(Mutex::new(Box::new(|_| {}))));
        let upstream = runtime.block_on(Wire::connect(address, &identity(&user.home.join("identity.json"), "secret")));
        let key = identity(&data.join("server.json"), "identity").signing_key();
        let (acceptor, proxy) = (TlsAcceptor::from(tls::server_config(&key)), Proxy { upstream, lie: lie.clone() });
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let user = user.with("VINELOG_SERVER", &listener.local_addr().unwrap().to_string());
        runtime.spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let mut first = [0];
                if socket.peek(&mut first).await.is_ok() && first[0] == ROUTE[0] {
                    let mut onward = TcpStream::connect(&real).await.unwrap();
                    onward.set_nodelay(true).unwrap();
                    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut socket, &mut onward).await });
                    continue;
                }
                let Ok(stream) = acceptor.accept(socket).await else { continue };
                let proxy = proxy.clone();
                let service = hyper::service::service_fn(move |request| proxy.clone().route(request));
                tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { user, lie, _runtime: runtime }
    }

    pub fn lie(&self, lie: impl FnMut(Passing<'_>) + Send + 'static) -> &User {
        *self.lie.lock().unwrap() = Box::new(lie);
        &self.user
    }
}

impl Proxy {
    async fn route(
        self,
        request: hyper::Request<hyper::body::Incoming>,
    ) -> Result<hyper::Response<tonic::body::Body>, std::convert::Infallible> {
        match request.uri().path().split('/').nth(1) {
            Some("vinelog.v1.Logs") => LogsServer::new(self).oneshot(request).await,
            Some("vinelog.v1.Values") => ValuesServer::new(self).oneshot(request).await,
            Some("vinelog.v1.Writes") => WritesServer::new(self).oneshot(request).await,
            _ => RegistryServer::new(self).oneshot(request).await,
        }
    }

    fn pass(&self, passing: Passing<'_>) {
        self.lie.lock().unwrap()(passing);
    }
}

#[tonic::async_trait]
impl Logs for Proxy {
    type ListStream = BoxStream<'static, Result<v1::Listing, Status>>;
    type ReadStream = BoxStream<'static, Result<v1::ReadReply, Status>>;

    async fn list(&self, request: Request<v1::ListRequest>) -> Reply<Self::ListStream> {
        let (proxy, pages) = (self.clone(), self.upstream.logs().list(request).await?.into_inner());
        let pass = move |mut page| {
            proxy.pass(Passing::Listing(&mut page));
            page
        };
        Ok(Response::new(pages.map_ok(pass).boxed()))
    }

    async fn get_head(&self, request: Request<v1::HeadRequest>) -> Reply<v1::HeadReply> {
        let mut reply = self.upstream.logs().get_head(request).await?;
        reply.get_mut().head.iter_mut().for_each(|head| self.pass(Passing::Head(head)));
        Ok(reply)
    }

    async fn survey(&self, request: Request<v1::HeadRequest>) -> Reply<v1::Replicas> {
        self.upstream.logs().survey(request).await
    }

    async fn get_consistency(&self, request: Request<v1::ConsistencyRequest>) -> Reply<v1::Consistency> {
        self.pass(Passing::ConsistencyRequest);
        self.upstream.logs().get_consistency(request).await
    }

    async fn read(&self, mut request: Request<v1::ReadRequest>) -> Reply<Self::ReadStream> {
        self.pass(Passing::ReadRequest(request.get_mut()));
        let (proxy, mut next) = (self.clone(), request.get_ref().from);
        let pass = move |mut reply: v1::ReadReply| {
            reply.head.iter_mut().for_each(|head| proxy.pass(Passing::Head(head)));
            if let Some(chunk) = &mut reply.chunk {
                let count = vinelog_core::Leaves::parse(chunk.records.clone()).unwrap().count();
                proxy.pass(Passing::Chunk(next, chunk));
                next += count;
            }
            reply
        };
        Ok(Response::new(self.upstream.logs().read(request).await?.into_inner().map_ok(pass).boxed()))
    }

    async fn locate(&self, mut request: Request<v1::LocateRequest>) -> Reply<v1::LocateReply> {
        self.pass(Passing::LocateRequest(request.get_mut()));
        let mut reply = self.upstream.logs().locate(request).await?;
        self.pass(Passing::Located(reply.get_mut()));
        Ok(reply)
    }
}

#[tonic::async_trait]
impl Writes for Proxy {
    type AppendStream = Streaming<v1::Ack>;

    async fn append(&self, request: Request<Streaming<v1::Batch>>) -> Reply<Self::AppendStream> {
        self.pass(Passing::Appending);
        let mut batches = request.into_inner();
        let batches =
            futures::stream::poll_fn(move |context| batches.poll_next_unpin(context).map(|batch| batch?.ok()));
        self.upstream.writes().append(batches).await
    }
}

#[tonic::async_trait]
impl Registry for Proxy {
    async fn hello(&self, request: Request<v1::HelloRequest>) -> Reply<v1::HelloReply> {
        self.upstream.registry().hello(request).await
    }

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::Submitted> {
        self.pass(Passing::Submitted(&borsh::from_slice(&request.get_ref().change).unwrap()));
        self.upstream.registry().submit(request).await
    }

    async fn ask(&self, request: Request<v1::AskRequest>) -> Reply<v1::AskReply> {
        let mut question = borsh::from_slice(&request.get_ref().question).unwrap();
        if question == Question::Servers {
            return self.upstream.registry().ask(request).await;
        }
        self.pass(Passing::Question(&mut question));
        let mut reply = self
            .upstream
            .registry()
            .ask(v1::AskRequest { question: encode(&question).into(), ..request.into_inner() })
            .await?;
        let mut answer = borsh::from_slice(&reply.get_ref().answer).unwrap();
        self.pass(Passing::Answer(&question, &mut answer));
        // Saying that rights have changed makes a writer ask who its readers are.
        *reply.get_mut() =
            v1::AskReply { answer: encode(&answer).into(), rights: fastrand::u64(..), ..reply.get_ref().clone() };
        Ok(reply)
    }

    async fn prove(&self, request: Request<v1::ProveRequest>) -> Reply<v1::ProveReply> {
        let mut records = borsh::from_slice(&self.upstream.registry().prove(request).await?.get_ref().records).unwrap();
        self.pass(Passing::Records(&mut records));
        Ok(Response::new(v1::ProveReply { records: encode(&records).into(), is_stale: false }))
    }

    async fn authenticate(&self, request: Request<v1::AuthenticateRequest>) -> Reply<v1::Done> {
        self.upstream.registry().authenticate(request).await
    }
}

#[tonic::async_trait]
impl Values for Proxy {
    type PutStream = Streaming<v1::PutReply>;

    async fn put(&self, request: Request<Streaming<v1::PutRequest>>) -> Reply<Self::PutStream> {
        let mut puts = request.into_inner();
        self.upstream
            .values()
            .put(futures::stream::poll_fn(move |context| puts.poll_next_unpin(context).map(|put| put?.ok())))
            .await
    }

    async fn get(&self, request: Request<v1::GetRequest>) -> Reply<v1::GetReply> {
        let mut reply = self.upstream.values().get(request).await?;
        let mut values = borsh::from_slice(&reply.get_ref().values).unwrap();
        self.pass(Passing::Values(&mut values));
        reply.get_mut().values = encode(&values).into();
        Ok(reply)
    }
}
