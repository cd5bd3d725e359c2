//! The messages that servers write. No I/O.

use std::collections::BTreeSet;

use vinelog_registry::mail::{Addressee, Envelope, Form, Letter, MessageId};

/// A notice names no more causes than this.
const MAX_LINES: usize = 50;
const DAY_US: u64 = 86_400_000_000;

/// A notice, before it is postmarked. Its id follows from what it is about, so two servers that write it make one.
#[derive(Debug)]
pub struct Notice {
    /// Its id.
    pub id: MessageId,
    /// Whom it is for.
    pub to: Addressee,
    /// Where it goes if they cannot get it.
    pub return_to: Option<Addressee>,
    /// What it is.
    pub form: Form,
    /// Its body.
    pub body: Vec<u8>,
}

/// What becomes of a message that cannot be delivered. A return goes on to the `admins` as it is, and from there nowhere.
pub fn undeliverable(
    id: MessageId,
    letter: &Letter,
    failed: &[(Addressee, String)],
    has_body: bool,
    admins: Addressee,
) -> Option<Notice> {
    let (Envelope { to, return_to, form, time_us, .. }, whom) = (&letter.envelope, failed.iter().map(|(to, _)| to));
    let (causes, time) = (lines(failed.iter().map(|(_, cause)| cause)), crate::internet::timestamp(*time_us));
    let way_back = return_to.clone()?;
    let notice = |form, return_to, text: String, body: &[u8]| Notice {
        id: MessageId::of(&("return", id, whom.collect::<BTreeSet<_>>())),
        to: way_back,
        return_to,
        form,
        body: [text.as_bytes(), body].concat(),
    };
    Some(if form.is_notice() {
        notice(Form::Report, None, format!("This return could not be delivered:\n{causes}\n"), &letter.body)
    } else {
        let (to, follows) =
            (to[..to.len().min(MAX_LINES)].join(", "), if has_body { "\nThe message follows.\n\n" } else { "" });
        let text = format!("Your message {id} of {time:.0} to {to} did not reach the following:\n{causes}{follows}");
        notice(Form::Return(id), Some(admins), text, if has_body { &letter.body } else { &[] })
    })
}

/// Tells a sender that no server has a sound copy of their message.
pub fn lost(id: MessageId, sender: Addressee, admins: Addressee) -> Notice {
    let body =
        format!("Your message {id} did not reach all its recipients: it was damaged on a server's disk.\n").into();
    Notice { id: MessageId::of(&("lost", id)), to: sender, return_to: Some(admins), form: Form::Return(id), body }
}

/// Tells those who keep a list of the names on it that get no mail, once a day.
pub fn bad_names(list: &str, names: &[String], keepers: Addressee, now_us: u64) -> Notice {
    let text = format!("The list of {list} has names that no longer exist, or take no mail:\n{}", lines(names.iter()));
    let id = MessageId::of(&("bad names", &keepers, list, names, now_us / DAY_US));
    Notice { id, to: keepers, return_to: None, form: Form::Report, body: text.into() }
}

fn lines<'a>(all: impl Iterator<Item = &'a String>) -> String {
    let all: BTreeSet<&String> = all.collect();
    let more = (all.len() > MAX_LINES).then(|| format!("- and {} more\n", all.len() - MAX_LINES));
    all.iter().take(MAX_LINES).map(|line| format!("- {line}\n")).chain(more).collect()
}
