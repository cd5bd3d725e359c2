//! Speaks the protocol directly, as a client that checks nothing.

use std::path::Path;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::body::Body;
use vinelog_core::Identity;
use vinelog_proto::tls;
use vinelog_proto::v1::logs_client::LogsClient;
use vinelog_proto::v1::registry_client::RegistryClient;
use vinelog_proto::v1::values_client::ValuesClient;
use vinelog_proto::v1::writes_client::WritesClient;

#[derive(Clone)]
pub struct Wire(pub http2::SendRequest<Body>);

/// The identity in a field of a JSON file.
pub fn identity(file: &Path, field: &str) -> Identity {
    let json: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    serde_json::from_str(&json[field].to_string()).unwrap()
}

pub async fn tls_stream(address: &str, identity: &Identity) -> TlsStream<TcpStream> {
    let (config, name) = tls::client_config(&identity.signing_key());
    let socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    TlsConnector::from(config).connect(name, socket).await.unwrap()
}

impl Wire {
    pub async fn connect(address: &str, identity: &Identity) -> Self {
        let stream = TokioIo::new(tls_stream(address, identity).await);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub fn logs(&self) -> LogsClient<Self> {
        LogsClient::with_origin(self.clone(), Uri::from_static("https://vinelog"))
    }

    pub fn registry(&self) -> RegistryClient<Self> {
        RegistryClient::with_origin(self.clone(), Uri::from_static("https://vinelog"))
    }

    pub fn values(&self) -> ValuesClient<Self> {
        ValuesClient::with_origin(self.clone(), Uri::from_static("https://vinelog"))
    }

    pub async fn put(&self, value: Vec<u8>, ttl_ms: u64) -> Result<Option<u64>, tonic::Status> {
        let request = vinelog_proto::v1::PutRequest { value: value.into(), ttl_ms, number: 1 };
        self.values().put(futures::stream::iter([request])).await?.into_inner().message().await?.unwrap().outcome()
    }

    pub fn writes(&self) -> WritesClient<Self> {
        WritesClient::with_origin(self.clone(), Uri::from_static("https://vinelog"))
    }
}

impl tower::Service<Request<Body>> for Wire {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Response<Incoming>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}
