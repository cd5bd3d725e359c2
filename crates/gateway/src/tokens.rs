//! The gateway's tokens. Each is a file of the home that is named by the token's hash, and revoking it removes the file.

use std::io;
use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use vinelog_client::{Client, Error, Home, Id, Log, Name, Pattern, Result};

use crate::files::{at, load, lock_file, save};

const PREFIX: &str = "vlt_";

/// The tokens of a home. Its methods block.
pub struct Tokens(PathBuf);

/// What is kept of a token.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    /// Its name.
    pub name: String,
    /// When it was made.
    pub created: Timestamp,
    /// When it ends, unless never.
    pub expires: Option<Timestamp>,
    /// What it allows.
    #[serde(flatten)]
    pub scopes: Scopes,
}

/// What a token allows. Patterns of names are in their full form.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scopes {
    /// Logs to read. A pattern with `*` matches those of `owner`, or else of the home's own user.
    pub read: Vec<String>,
    /// That user's name, and their id.
    pub owner: Option<(String, Id)>,
    /// Logs to append to, of those that the home writes.
    pub append: Vec<String>,
    /// Logs to make.
    pub create: Vec<String>,
    /// Keys whose values to get. One that ends in `*` stands for all that start so.
    pub get: Vec<String>,
    /// Keys under which to put and remove.
    pub put: Vec<String>,
    /// Users and groups to send mail to.
    pub send: Vec<String>,
    /// Whether it reads and deletes the home's mail.
    pub inbox: bool,
    /// Whether it looks up users, groups, services, servers and usage.
    pub lookup: bool,
    /// Whether it reads all logs that the home can, and has `inbox` and `lookup`.
    pub console: bool,
}

/// The same, ready to be asked.
pub(crate) struct Rights {
    pub(crate) scopes: Scopes,
    read: Vec<Pattern>,
    append: Vec<Pattern>,
    create: Vec<Pattern>,
    send: Vec<Pattern>,
}

impl Tokens {
    /// Those of `home`.
    pub fn of(home: &Home) -> Self {
        Self(home.path().join("tokens"))
    }

    /// Makes a token, and returns its secret, which is kept nowhere.
    pub fn create(&self, name: &str, scopes: Scopes, expires: Option<Timestamp>) -> Result<String> {
        let folded = fold(name)?;
        let lock = self.0.join(".lock");
        let turn = lock_file(&lock)?;
        turn.lock().map_err(at(&lock))?;
        if self.named(&folded)?.is_some() {
            return Err(Error::NameTaken(format!("the token {name}")));
        }
        let secret = new_secret();
        save(&self.path_of(&secret), &Token { name: name.to_owned(), created: Timestamp::now(), expires, scopes })?;
        Ok(secret)
    }

    /// All of them, by name.
    pub fn list(&self) -> Result<Vec<Token>> {
        let mut tokens =
            self.files()?.iter().filter_map(|path| load(path).transpose()).collect::<Result<Vec<Token>>>()?;
        tokens.sort_by_key(|token| token.name.to_lowercase());
        Ok(tokens)
    }

    /// Ends a token, durably. Gateways that are running refuse it from then on.
    pub fn revoke(&self, name: &str) -> Result<()> {
        let missing = || Error::NotFound(format!("there is no token {name}\nhint: `vinelog token list` shows them"));
        let path = self.named(&fold(name)?)?.ok_or_else(missing)?;
        std::fs::remove_file(&path).and_then(|()| std::fs::File::open(&self.0)?.sync_all()).map_err(at(&path))
    }

    /// Where the token with this secret is, if there is one.
    pub(crate) fn path_of(&self, secret: &str) -> PathBuf {
        self.0.join(hex::encode(vinelog_core::sha256(secret.as_bytes())))
    }

    /// A damaged file lets nobody in, and must not keep the others from being revoked.
    fn named(&self, name: &Name) -> Result<Option<PathBuf>> {
        let is_named = |token: Token| fold(&token.name).is_ok_and(|own| own == *name);
        Ok(self.files()?.into_iter().find(|path| load(path).ok().flatten().is_some_and(is_named)))
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let entries = match self.0.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(at(&self.0))?,
        };
        let is_token = |entry: &&std::fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        Ok(entries.iter().filter(is_token).map(std::fs::DirEntry::path).collect())
    }
}

impl Scopes {
    /// Checks scopes as a user gave them, and puts them into their full form. Only an owner is asked of a server.
    pub async fn resolve(mut self, client: &Client, owner: Option<&str>) -> Result<Self> {
        if self == Self::default() {
            return Err(Error::BadInput(
                "this token would allow nothing\nhint: give a scope, like --read 'room/*' or --append room/temp"
                    .to_owned(),
            ));
        }
        if let Some(owner) = owner {
            let user = client.user(owner).await?;
            self.owner = Some((user.name, user.id));
        }
        let owner = self.owner.as_ref().map(|(name, _)| name.as_str());
        let lists =
            [(&mut self.read, owner), (&mut self.append, None), (&mut self.create, None), (&mut self.send, None)];
        for (patterns, owner) in lists {
            for pattern in patterns {
                *pattern = client.owners_pattern(pattern, owner)?.as_str().to_owned();
            }
        }
        match self.get.iter().chain(&self.put).find(|keys| keys.strip_suffix('*').unwrap_or(keys).contains('*')) {
            Some(keys) => Err(Error::BadInput(format!("{keys:?} has a * before its end, where keys can have none"))),
            None => Ok(self),
        }
    }
}

impl Rights {
    pub(crate) fn new(scopes: Scopes) -> Self {
        let parse = |patterns: &[String]| patterns.iter().filter_map(|full| Pattern::parse(full, "").ok()).collect();
        let (read, append) = (parse(&scopes.read), parse(&scopes.append));
        Self { read, append, create: parse(&scopes.create), send: parse(&scopes.send), scopes }
    }

    /// Whether a log of this name could be read. That depends on its owner too.
    pub(crate) fn may_read_name(&self, name: &Name) -> bool {
        self.scopes.console || any_matches(&self.read, name)
    }

    pub(crate) fn may_read(&self, log: &Log) -> Result<bool> {
        let is_owners = match &self.scopes.owner {
            Some((_, id)) => log.owner() == *id,
            None => log.is_own()?,
        };
        let covers = |pattern: &Pattern| pattern.matches(log.name()) && (is_owners || !pattern.as_str().contains('*'));
        Ok(self.scopes.console || self.read.iter().any(covers))
    }

    pub(crate) fn may_append(&self, name: &Name) -> bool {
        any_matches(&self.append, name)
    }

    pub(crate) fn may_create(&self, name: &Name) -> bool {
        any_matches(&self.create, name)
    }

    pub(crate) fn may_send(&self, to: &Name) -> bool {
        any_matches(&self.send, to)
    }

    pub(crate) fn may_use_inbox(&self) -> bool {
        self.scopes.inbox || self.scopes.console
    }

    pub(crate) fn may_look_up(&self) -> bool {
        self.scopes.lookup || self.scopes.console
    }

    pub(crate) fn may_get(&self, key: &str) -> bool {
        covers_key(&self.scopes.get, key)
    }

    pub(crate) fn may_put(&self, key: &str) -> bool {
        covers_key(&self.scopes.put, key)
    }
}

pub(crate) fn new_secret() -> String {
    format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(vinelog_core::random::<32>()))
}

fn fold(name: &str) -> Result<Name> {
    Name::parse(name, "tokens").map_err(|bad| Error::BadInput(bad.to_string()))
}

fn any_matches(patterns: &[Pattern], name: &Name) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

fn covers_key(scopes: &[String], key: &str) -> bool {
    scopes.iter().any(|scope| scope.strip_suffix('*').map_or(scope == key, |start| key.starts_with(start)))
}
