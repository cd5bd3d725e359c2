//! The two steps of a change on a server: admitting it, which may read any registry, and applying it, which reads only
//! its own and gives the same result on every copy.

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::password::Verifier;

use crate::{
    Change, Id, Op, Placement, Record, Refusal, Result, SignedChange, View, authority, checks, effects, require, rows,
    servers, shares,
};

/// An admitted change: what a registry's consensus agrees on.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Command {
    signed: SignedChange,
    /// The rows that give the author the right: each one's registry, key and change.
    warrant: Vec<(Id, Vec<u8>, Id)>,
    /// When it was admitted, in milliseconds since 1970.
    time_ms: i64,
    password: Option<Verifier>,
    /// Where a new log starts out.
    placement: Option<Placement>,
}

/// A row's key, and its new value unless it is removed.
pub type Write = (Vec<u8>, Option<Vec<u8>>);

impl Command {
    /// The command that founds a network. It is applied to both `gv` and `main`.
    pub fn founding(signed: SignedChange, time_ms: i64) -> Self {
        Self { signed, warrant: Vec::new(), time_ms, password: None, placement: None }
    }

    /// Says where the log that the command makes starts out.
    #[must_use]
    pub fn placed(self, placement: Placement) -> Self {
        Self { placement: Some(placement), ..self }
    }

    /// Whether its author's right rests on a row of this registry.
    pub fn rests_on(&self, registry: &Id) -> bool {
        self.warrant.iter().any(|(at, ..)| at == registry)
    }

    /// The change.
    pub fn change(&self) -> Result<Change> {
        self.signed.decode().map_err(Refusal::invalid)
    }
}

/// Checks a change, and the verifier that goes with a new password. `None` means that it was made before.
pub fn admit(
    view: &View<'_>,
    signed: SignedChange,
    password: Option<Verifier>,
    time_ms: i64,
) -> Result<Option<Command>> {
    let (change, view) = (signed.verify().map_err(Refusal::invalid)?, view.aside());
    if view.row(rows::record(change.registry(), &signed.id()))?.is_some() {
        return Ok(None);
    }
    authority::check(&view, &change)?;
    let warrant: Vec<_> = view.take_cited().into_iter().map(|fact| (fact.registry, fact.key, fact.change)).collect();
    crate::proof::check_size(&view, warrant.iter().map(|(registry, _, by)| (*registry, *by)).collect())?;
    let digest = if let Op::SetPassword { digest, .. } = change.op { Some(digest) } else { None };
    require(
        digest == password.map(|password| password.digest()),
        Refusal::Invalid,
        "the password is not the one that was signed",
    )?;
    checks::across(&view, &change)?;
    checks::within(&view, &change, time_ms)?;
    Ok(Some(Command { signed, warrant, time_ms, password, placement: None }))
}

/// What a command writes to `registry`, in order. A refusal writes nothing, and nor does a command that was applied
/// before. Only [`Refusal::Unknown`] can differ between two copies of the registry.
pub fn apply(view: &View<'_>, registry: Id, command: &Command) -> Result<Vec<Write>> {
    let (change, id, time_ms) = (command.change()?, command.signed.id(), command.time_ms);
    if view.row(rows::record(registry, &id))?.is_some() {
        return Ok(Vec::new());
    }
    for (_, key, by) in command.warrant.iter().filter(|(at, ..)| *at == registry) {
        require(view.still_has(&registry, key, by)?, Refusal::Overtaken, "the author's rights changed meanwhile")?;
    }
    checks::within(view, &change, time_ms)?;

    let mut facts = effects::facts(&change, id)?;
    facts.extend(effects::bookkeeping(&change, id, &facts)?);
    // A member keeps the proof that they have, and a device the key that it was given.
    if matches!(change.op, Op::Add { .. } | Op::Keys { new: None, .. }) {
        let is_new =
            facts.iter().map(|fact| view.has(&registry, &fact.key).map(|has| !has)).collect::<Result<Vec<_>>>()?;
        facts = facts.into_iter().zip(is_new).filter_map(|(fact, is_new)| is_new.then_some(fact)).collect();
    }
    if let (Op::SetPassword { user, .. }, Some(password)) = (&change.op, &command.password) {
        facts.push(rows::password(user).set(id, password));
    }
    if let (Op::CreateLog { descriptor, .. }, Some(placement)) = (&change.op, &command.placement) {
        let log = Id::from(vinelog_core::LogId::of(&descriptor.metadata));
        facts.push(rows::placements(registry).and(&log).set(id, &(log, placement.clone())));
    }
    facts.extend(servers::bookkeeping(view, &change, id)?);
    let mut cites: Vec<(Id, Id)> = command.warrant.iter().map(|(registry, _, by)| (*registry, *by)).collect();
    cites.sort_unstable();
    cites.dedup();
    let length = view.position(registry)? + 1;
    facts.extend([
        rows::record(registry, &id).set(id, &Record { signed: command.signed.clone(), cites, time_ms }),
        rows::history(registry).and(&length.to_be_bytes()).set(id, &time_ms),
        rows::history_length(registry).set(id, &length),
    ]);
    facts.extend(shares::bookkeeping(view, registry, &change, id, &facts)?);
    let removed = effects::removals(view, &change)?.into_iter().map(|key| (key, None));
    let written =
        facts.into_iter().filter(|fact| fact.registry == registry).map(|fact| (fact.key.clone(), Some(fact.stored())));
    Ok(removed.chain(written).collect())
}
