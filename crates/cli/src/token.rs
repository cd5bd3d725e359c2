//! `token`.

use jiff::Timestamp;
use serde_json::json;
use vinelog_client::Client;
use vinelog_gateway::tokens::{Scopes, Token, Tokens};

use crate::args::gateway::{NewToken, Token as Command};
use crate::console::Console;
use crate::failure::{Failure, Outcome};

pub(crate) async fn token(client: &Client, command: Command, console: Console) -> Outcome {
    let tokens = Tokens::of(client.home());
    match command {
        Command::Create(new) => {
            let NewToken {
                name,
                read,
                owner,
                append,
                create,
                get,
                put,
                send,
                inbox,
                lookup,
                console: has_console,
                expires,
            } = *new;
            let scopes =
                Scopes { read, owner: None, append, create, get, put, send, inbox, lookup, console: has_console };
            let expires = expires.map(|after| Timestamp::now().checked_add(after)).transpose();
            let expires = expires.map_err(|_| Failure::bad_input("--expires is too far away"))?;
            let secret = tokens.create(&name, scopes.resolve(client, owner.as_deref()).await?, expires)?;
            console.result(&secret, json!({ "name": name, "token": secret }))
        }
        Command::List => tokens.list()?.iter().try_for_each(|token| console.result(describe(token), json!(token))),
        Command::Revoke { name } => Ok(tokens.revoke(&name)?),
    }
}

fn describe(Token { name, expires, scopes, .. }: &Token) -> String {
    let Scopes { read, owner, append, create, get, put, send, inbox, lookup, console } = scopes;
    let lists = [("read", read), ("append", append), ("create", create), ("get", get), ("put", put), ("send", send)];
    let mut parts: Vec<String> =
        lists.iter().flat_map(|(scope, all)| all.iter().map(move |one| format!("{scope} {one}"))).collect();
    let flags = [("inbox", inbox), ("lookup", lookup), ("console", console)];
    parts.extend(flags.iter().filter(|(_, has)| **has).map(|(scope, _)| (*scope).to_owned()));
    parts.extend(owner.iter().map(|(owner, _)| format!("owner {owner}")));
    parts
        .extend(expires.map(|time| format!("{} {time:.0}", if time > Timestamp::now() { "until" } else { "expired" })));
    format!("{name}\t{}", parts.join(", "))
}
