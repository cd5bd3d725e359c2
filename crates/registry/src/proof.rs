//! Showing that a change was rightly made, by the changes before it.

use std::collections::{HashSet, VecDeque};

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::{PublicKey, encode};

use crate::limits::{MAX_PROOF_BYTES, MAX_PROOF_CHANGES};
use crate::{
    Caller, Change, Fact, Founding, Id, Kind, Memory, Op, Ref, Refusal, Result, SignedChange, View, authority, effects,
    require, rows,
};

/// A reply takes records until it is this long.
const REPLY_BYTES: usize = 1 << 20;

/// A change as a registry keeps it. Only the change itself is signed.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Record {
    /// The change.
    pub signed: SignedChange,
    /// The changes that gave its author the right: the registry and id of each.
    pub cites: Vec<(Id, Id)>,
    /// When the server admitted it, in milliseconds since 1970.
    pub time_ms: i64,
}

/// A change whose author signed it, and had once been given the right to. The fields are private: only [`prove`] makes one.
#[derive(Debug)]
pub struct Proved {
    id: Id,
    change: Change,
    facts: Vec<Fact>,
}

/// Checks a change against the changes that it cites. The one that founds `network` needs none.
pub fn prove<'a>(network: Id, signed: &SignedChange, cited: impl IntoIterator<Item = &'a Proved>) -> Result<Proved> {
    let (id, change) = (signed.id(), signed.verify().map_err(Refusal::invalid)?);
    if id == network {
        require(
            matches!(change.op, Op::Found { .. }),
            Refusal::Invalid,
            "the network's first change does not found it",
        )?;
    } else {
        let rows: Memory = cited.into_iter().flat_map(|proved| &proved.facts).collect();
        authority::check(&View::new(&rows, network), &change)?;
    }
    let mut facts = effects::facts(&change, id)?;
    facts.sort_unstable();
    Ok(Proved { id, change, facts })
}

/// The records of the changes that are `wanted`, and of those that they rest on, as far as they fit one reply.
/// Knowing a change's id is the right to see it.
pub fn records(view: &View<'_>, wanted: Vec<(Id, Id)>, with_cited: bool) -> Result<Vec<Record>> {
    collect(view, wanted, with_cited, |_, bytes| bytes < REPLY_BYTES).map(|(records, _)| records)
}

/// Fails if these changes, with all that they rest on, are more than a client should have to check.
pub(crate) fn check_size(view: &View<'_>, cited: Vec<(Id, Id)>) -> Result<()> {
    let fits = |count, bytes| count <= MAX_PROOF_CHANGES && bytes <= MAX_PROOF_BYTES;
    let (records, bytes) = collect(view, cited, true, fits)?;
    let message =
        format!("the right to make this change rests on more than {MAX_PROOF_CHANGES} others, or 8 MiB of them");
    require(fits(records.len(), bytes), Refusal::Invalid, message)
}

/// Takes records while their count and length `fit`, and returns them with their length.
fn collect(
    view: &View<'_>,
    wanted: Vec<(Id, Id)>,
    with_cited: bool,
    fit: impl Fn(usize, usize) -> bool,
) -> Result<(Vec<Record>, usize)> {
    let (mut queue, mut met, mut records, mut bytes) = (VecDeque::from(wanted), HashSet::new(), Vec::new(), 0);
    while let Some((registry, id)) = queue.pop_front().filter(|_| fit(records.len(), bytes)) {
        let Some(record) = met.insert(id).then(|| view.peek(rows::record(registry, &id))).transpose()?.flatten() else {
            continue;
        };
        queue.extend(record.cites.iter().filter(|_| with_cited));
        bytes += encode(&record).len();
        records.push(record);
    }
    Ok((records, bytes))
}

impl Proved {
    /// The change.
    pub fn change(&self) -> &Change {
        &self.change
    }

    /// Whether the change wrote this row.
    pub fn wrote(&self, fact: &Fact) -> bool {
        self.facts.binary_search(fact).is_ok()
    }

    /// If the change gives a user a device: the user's id, and their first device.
    pub fn first_device(&self) -> Option<(Id, PublicKey)> {
        match self.change.op {
            Op::Join { first, .. } => Some((self.author().id, first)),
            Op::Found { .. } | Op::Register { .. } => Some((self.author().id, self.change.device)),
            _ => None,
        }
    }

    /// The entries that the change makes.
    pub fn entries(&self) -> impl Iterator<Item = rows::Entry> {
        let entry = |fact: &Fact| {
            rows::Entry::try_from_slice(&fact.value).ok().filter(|entry| rows::entry(&entry.at).bytes == fact.key)
        };
        self.facts.iter().filter_map(entry)
    }

    /// Who made the change.
    pub fn author(&self) -> Ref {
        author(self.id, &self.change)
    }

    /// The user and the device, if the change gives a user a device.
    pub fn newcomer(&self) -> Option<Caller> {
        newcomer(self.id, &self.change)
    }

    /// About how much memory it takes.
    pub fn size_bytes(&self) -> usize {
        let facts = self.facts.iter().map(|fact| size_of::<Fact>() + fact.key.len() + fact.value.len());
        size_of::<Self>() + encode(&self.change).len() + facts.sum::<usize>()
    }
}

pub(crate) fn newcomer(id: Id, change: &Change) -> Option<Caller> {
    let joins = matches!(change.op, Op::Found { .. } | Op::Join { .. } | Op::Register { .. });
    joins.then(|| Caller { user: author(id, change), device: change.device })
}

fn author(id: Id, change: &Change) -> Ref {
    let is_founding = change.network == Id::default();
    change
        .user
        .unwrap_or_else(|| if is_founding { Founding::of(id).admin } else { id.of(Kind::User, change.registry()) })
}
