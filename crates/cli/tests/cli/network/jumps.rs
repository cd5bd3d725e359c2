//! A server whose wall clock jumps by a year, and is put right again.

use std::thread::sleep;
use std::time::Duration;

use super::clock::{Clock, YEAR_SECONDS};
use super::fleet::Fleet;
use crate::harness::{User, eventually};

fn start(flags: &[&'static str]) -> Option<Fleet> {
    let mut net = Fleet::new(None, flags);
    net.clocks.push(Clock::new()?);
    Some(net.grown_to(1))
}

/// A receipt that was dated by the clock that had gone back lapsed as soon as that was put right.
#[test]
fn mail_that_was_fetched_while_the_clock_was_back_is_not_delivered_again() {
    let Some(net) = start(&[]) else { return };
    let send = || net.pipe(&["mail", "send", "admin", "--token", "t"], "once").expect(0);
    net.clocks[0].set_off(-YEAR_SECONDS);
    send();
    assert_eq!(net.mail(), ["once"]);
    net.clocks[0].set_off(0);
    // A receipt is checked after 2 s, and those that have lapsed are dropped every 5 s.
    sleep(Duration::from_secs(8));
    send();
    assert_eq!(net.mail(), [""; 0]);
}

/// Mail from before the jump was not tried again, and mail from after it seemed to have waited a year.
#[test]
fn mail_that_waits_is_neither_held_up_nor_returned_by_a_jump_back() {
    let Some(net) = start(&["--inbox-limit", "100kB"]) else { return };
    let (bob, [first, second, third]) = (net.member("bob"), ["1", "2", "3"].map(|digit| digit.repeat(60_000)));
    net.send(&["bob"], first.clone());
    net.send(&["bob"], second.clone());
    sleep(Duration::from_secs(1));
    net.clocks[0].set_off(-YEAR_SECONDS);
    assert!(bob.mail()[0] == first);
    eventually("the second has come", || bob.run(&["mail", "poll"]).code == Some(0));

    net.send(&["bob"], third.clone());
    net.clocks[0].set_off(0);
    sleep(Duration::from_secs(3));
    assert!(net.mail().is_empty(), "it was returned");
    let mut rest = bob.mail();
    if rest.len() == 1 {
        rest.extend(bob.awaited_mail());
    }
    assert!(rest == [second, third]);
}

/// Invites went by the wall clock alone.
#[test]
fn a_jump_neither_ends_an_invite_nor_revives_one() {
    let Some(net) = start(&[]) else { return };
    let invite = |name, life| net.ok(&["user", "add", name, "--expires", life]);
    let join = |name, invite: &str| User::at(net.path(name)).run(&["join", invite]);
    let (ann, late) = (invite("ann", "1h"), invite("late", "1s"));
    sleep(Duration::from_millis(1100));
    net.clocks[0].set_off(YEAR_SECONDS);
    join("ann", &ann).expect(0);
    net.clocks[0].set_off(-YEAR_SECONDS);
    join("late", &late).expect(5).saying("expired");
    let bob = invite("bob", "1h");
    net.clocks[0].set_off(0);
    join("bob", &bob).expect(0);
}
