//! An HTTP client, and a gateway for it to use.

use std::io::{BufRead, BufReader};

use serde_json::Value;
use ureq::http::{HeaderMap, Request, Response};
use ureq::{Agent, Body};

use crate::harness::{PATIENCE, Running, User, own_loopback};

#[derive(Clone)]
pub struct Http {
    base: String,
    headers: Vec<(&'static str, String)>,
    agent: Agent,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
    /// Whether the body came to its proper end.
    pub is_whole: bool,
}

pub struct Events(Box<dyn Iterator<Item = std::io::Result<String>>>);

pub struct Gateway {
    pub process: Running,
    pub address: String,
    /// With the console's token.
    pub link: String,
    pub metrics: Http,
    user: User,
}

impl Gateway {
    pub fn of(user: &User) -> Self {
        Self::at(user, &own_loopback())
    }

    pub fn at(user: &User, address: &str) -> Self {
        let process = user.spawn(&["gateway", "--listen", address, "--metrics", "127.0.0.1:0"]);
        let line = process.line();
        let link = line.split(' ').nth(1).unwrap().to_owned();
        let address = link.split('/').nth(2).unwrap().to_owned();
        Self { process, address, link, metrics: Http::monitoring(&line), user: user.clone() }
    }

    /// Kills it, and starts another in its place.
    pub fn restart(self) -> Self {
        drop(self.process);
        Self::at(&self.user, &self.address)
    }

    pub fn anonymous(&self) -> Http {
        Http::to(&self.address)
    }

    /// With a new token.
    pub fn client(&self, name: &str, scopes: &[&str]) -> Http {
        self.anonymous().bearing(self.user.ok(&[&["token", "create", name], scopes].concat()).trim())
    }
}

impl Http {
    pub fn to(address: &str) -> Self {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(PATIENCE));
        Self {
            base: format!("http://{address}"),
            headers: Vec::new(),
            agent: config.max_idle_connections(0).build().into(),
        }
    }

    /// To the port that a `ready` line gives for metrics.
    pub fn monitoring(line: &str) -> Self {
        Self::to(line.split_once("metrics=").unwrap().1)
    }

    pub fn bearing(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut http = self.clone();
        http.headers.push((header, value.to_owned()));
        http
    }

    pub fn authorization(&self) -> &str {
        &self.headers[0].1
    }

    pub fn try_send(&self, method: &str, path: &str, body: &[u8]) -> Result<Response<Body>, ureq::Error> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let config = |request| self.agent.configure_request(request).allow_non_standard_methods(true).build();
        self.agent.run(config(request.body(body).unwrap()))
    }

    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Answer {
        let ((parts, body), mut bytes) = (self.try_send(method, path, body.as_ref()).unwrap().into_parts(), Vec::new());
        let is_whole = std::io::copy(&mut body.into_reader(), &mut bytes).is_ok();
        Answer { status: parts.status.as_u16(), headers: parts.headers, bytes, is_whole }
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Answer {
        self.send("POST", path, body)
    }

    pub fn events(&self, path: &str) -> Events {
        let response = self.try_send("GET", path, b"").unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Events(Box::new(BufReader::new(response.into_body().into_reader()).lines()))
    }

    /// The value of a metric, with its labels. One that has yet to be counted is 0.
    pub fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").expect(200).text();
        text.lines()
            .find_map(|line| line.strip_prefix(&format!("vinelog_{name} ")))
            .map_or(0.0, |value| value.parse().unwrap())
    }
}

impl Answer {
    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!((self.status, self.is_whole), (status, true), "{:.500}", self.text());
        self
    }

    /// Checks that it is a problem with this status, whose detail or hint holds `words`.
    #[track_caller]
    pub fn refused(self, status: u16, words: &str) {
        let answer = self.expect(status);
        assert_eq!(answer.headers["content-type"], "application/problem+json");
        assert!(answer.json()["status"] == status && answer.text().contains(words), "{}", answer.text());
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap()
    }

    pub fn lines(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The kind, the id and the data of each event.
impl Iterator for Events {
    type Item = (String, Option<u64>, Value);

    fn next(&mut self) -> Option<Self::Item> {
        let (mut kind, mut id) = ("message".to_owned(), None);
        loop {
            match self.0.next()?.ok()?.split_once(": ") {
                Some(("event", name)) => kind = name.to_owned(),
                Some(("id", number)) => id = number.parse().ok(),
                Some(("data", json)) => return Some((kind, id, serde_json::from_str(json).unwrap())),
                _ => {}
            }
        }
    }
}
