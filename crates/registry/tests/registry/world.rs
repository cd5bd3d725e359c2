//! A network in memory, in which every change is also proved as a client would.

use std::collections::{HashMap, HashSet};

use vinelog_core::{Identity, SigningKey};
use vinelog_registry::rows::Invite;
use vinelog_registry::{
    Command, Founding, Id, Kind, Memory, Op, Proved, Ref, Refusal, Result, Rows, SignedChange, View, admit, apply,
    prove, records, voucher_message,
};

pub const INVITE_SEED: [u8; 32] = [9; 32];

pub struct World {
    pub rows: Memory,
    pub network: Id,
    pub main: Id,
    pub server: Ref,
    pub admin: Person,
    pub now_ms: i64,
    /// The registries that cannot be read.
    pub down: HashSet<Id>,
    pub proved: HashMap<Id, Proved>,
}

#[derive(Clone)]
pub struct Person {
    pub at: Ref,
    pub identity: Identity,
}

impl World {
    pub fn new() -> Self {
        let (identity, server) = (Identity::generate(), Identity::generate());
        let found = SignedChange::found(&identity, "a", server.signing_key().public(), server.reader_key());
        let (network, Founding { main, admin, server }) = (found.id(), Founding::of(found.id()));
        let proved = HashMap::from([(network, prove(network, &found, []).unwrap())]);
        let admin = Person { at: admin, identity };
        let mut world =
            Self { rows: Memory::default(), network, main, server, admin, now_ms: 0, down: HashSet::new(), proved };
        [network, main]
            .into_iter()
            .for_each(|registry| world.apply(registry, &Command::founding(found.clone(), 0)).unwrap());
        world
    }

    pub fn view(&self) -> View<'_> {
        View::new(self, self.network)
    }

    pub fn sign(&self, author: &Person, op: Op) -> SignedChange {
        SignedChange::new(self.network, Some(author.at), &author.identity.signing_key(), op)
    }

    pub fn admit(&self, signed: &SignedChange) -> Result<Command> {
        admit(&self.view(), signed.clone(), None, self.now_ms).map(Option::unwrap)
    }

    pub fn apply(&mut self, registry: Id, command: &Command) -> Result<()> {
        for (key, value) in apply(&self.view(), registry, command)? {
            match value {
                Some(value) => self.rows.0.insert((registry, key), value),
                None => self.rows.0.remove(&(registry, key)),
            };
        }
        Ok(())
    }

    pub fn submit(&mut self, signed: SignedChange) -> Result<Id> {
        let (id, registry) = (signed.id(), signed.decode().unwrap().registry());
        self.apply(registry, &self.admit(&signed)?)?;
        let record = records(&self.view(), vec![(registry, id)], false).unwrap().remove(0);
        let proved = prove(self.network, &signed, record.cites.iter().map(|(_, cited)| &self.proved[cited])).unwrap();
        self.proved.insert(id, proved);
        Ok(id)
    }

    pub fn by(&mut self, author: &Person, op: Op) -> Result<Id> {
        self.submit(self.sign(author, op))
    }

    pub fn by_admin(&mut self, op: Op) -> Result<Id> {
        self.submit(self.sign(&self.admin, op))
    }

    pub fn registry(&mut self, name: &str) -> Id {
        self.by_admin(Op::CreateRegistry { name: format!("{name}@gv"), servers: vec![self.server] }).unwrap()
    }

    pub fn group(&mut self, registry: Id, name: &str) -> Ref {
        self.by_admin(Op::CreateGroup { registry, name: name.into() }).unwrap().of(Kind::Group, registry)
    }

    /// A user who has yet to join, by an invite that is valid for a minute.
    pub fn invited(&mut self, registry: Id, name: &str) -> Person {
        let invite = Invite { key: SigningKey::from_seed(&INVITE_SEED).public(), seconds: 60, first: None };
        let id = self.by_admin(Op::AddUser { registry, name: name.into(), invite }).unwrap();
        Person { at: id.of(Kind::User, registry), identity: Identity::generate() }
    }

    pub fn user(&mut self, registry: Id, name: &str) -> Person {
        let person = self.invited(registry, name);
        self.by(&person, person.joining()).unwrap();
        person
    }
}

impl Person {
    pub fn joining(&self) -> Op {
        let (invite, first) = (self.at.id, self.identity.signing_key().public());
        let voucher = SigningKey::from_seed(&INVITE_SEED).sign(&voucher_message(&invite, &first));
        Op::Join { invite, voucher, first, reader: self.identity.reader_key(), label: String::new() }
    }
}

impl Rows for World {
    fn get(&self, registry: &Id, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if self.down.contains(registry) { Err(Refusal::Unknown("down".into())) } else { self.rows.get(registry, key) }
    }

    fn scan(&self, registry: &Id, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        self.get(registry, &[]).and_then(|_| self.rows.scan(registry, prefix, from, limit))
    }
}
