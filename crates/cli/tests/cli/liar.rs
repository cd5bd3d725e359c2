//! A server that has the real one's key and data, and lies about the data.

use std::sync::{Arc, Mutex};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tonic::{Request, Response, Status};
use vinelog_proto::v1::logs_server::{Logs, LogsServer};
use vinelog_proto::{tls, v1};

use crate::harness::{Net, User};
use crate::wire::{Wire, identity};

/// What passes through the liar, which may change it.
pub enum Passing<'a> {
    ResolveRequest(&'a mut v1::ResolveRequest),
    ReadRequest(&'a mut v1::ReadRequest),
    LocateRequest(&'a mut v1::LocateRequest),
    Listing(&'a mut v1::Listing),
    Head(&'a mut v1::Head),
    /// With the leaf index of its first record.
    Chunk(u64, &'a mut v1::Chunk),
    Located(&'a mut v1::LocateReply),
}

type Lie = Arc<Mutex<Box<dyn FnMut(Passing<'_>) + Send>>>;
type Reply<T> = Result<Response<T>, Status>;

pub struct Liar {
    /// The founder's home, using the liar as its server.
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
        let (runtime, lie): (_, Lie) = (Runtime::new().unwrap(), Arc::new(Mutex::new(Box::new(|_| {}))));
        let upstream =
            runtime.block_on(Wire::connect(&net.address, &identity(&net.home.join("identity.json"), "secret")));
        let key = identity(&net.data.join("server.json"), "identity").signing_key();
        let (acceptor, proxy) = (TlsAcceptor::from(tls::server_config(&key)), Proxy { upstream, lie: lie.clone() });
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let user = net.with("VINELOG_SERVER", &listener.local_addr().unwrap().to_string());
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let Ok(stream) = acceptor.accept(socket).await else { continue };
                let service = TowerToHyperService::new(LogsServer::new(proxy.clone()));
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
    fn pass(&self, passing: Passing<'_>) {
        self.lie.lock().unwrap()(passing);
    }
}

#[tonic::async_trait]
impl Logs for Proxy {
    type ListStream = BoxStream<'static, Result<v1::Listing, Status>>;
    type ReadStream = BoxStream<'static, Result<v1::ReadReply, Status>>;

    async fn hello(&self, request: Request<v1::HelloRequest>) -> Reply<v1::HelloReply> {
        self.upstream.logs().hello(request).await
    }

    async fn resolve(&self, mut request: Request<v1::ResolveRequest>) -> Reply<v1::ResolveReply> {
        self.pass(Passing::ResolveRequest(request.get_mut()));
        self.upstream.logs().resolve(request).await
    }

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

    async fn get_consistency(&self, request: Request<v1::ConsistencyRequest>) -> Reply<v1::Consistency> {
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
