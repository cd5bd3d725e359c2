//! The allocator against the rule as it is written, and shares against worked cases.

use vinelog_fair::{Allocator, Allowance, Client, Lease, Ledger, Terms, Why, room};
use vinelog_testkit::for_seeds;

fn client(registry: u8, user: u8) -> Client {
    Client { registry: [registry; 32], user: [user; 32] }
}

#[test]
fn a_lease_fits_exactly_when_the_rate_can_still_be_kept() {
    const LONGEST: u64 = 200;
    for_seeds(6, |rng| {
        let capacity = rng.u64(1000..80_000);
        let (mut allocator, mut held, mut now) = (Allocator::new(capacity, LONGEST), Vec::<Lease>::new(), 1 << 40);
        let (account, mut verdicts) = (allocator.account(&client(0, 0)), [0, 0]);
        for _ in 0..5000 {
            now += u64::from(rng.u8(..) < 12) + if rng.u16(..2500) == 0 { 150 } else { 0 };
            allocator.advance(now);
            held.retain(|lease| lease.until_ms > now);
            if rng.u8(..10) == 0 && !held.is_empty() {
                allocator.release(account, held.swap_remove(rng.usize(..held.len())));
            }
            let lease = Lease { bytes: rng.u32(1..200), until_ms: now + rng.u64(1..=LONGEST) };
            let mut expiring = [0; LONGEST as usize + 1];
            held.iter().for_each(|lease| expiring[(lease.until_ms - now) as usize] += u64::from(lease.bytes));
            let mut stored: u64 = expiring.iter().sum();
            assert_eq!(allocator.ledger().total(), stored);
            let fits = (1..=lease.until_ms - now).all(|t| {
                stored -= expiring[t as usize - 1];
                (stored + u64::from(lease.bytes)) * 2 * LONGEST + capacity * t <= capacity * 2 * LONGEST
            });
            assert_eq!(allocator.fits(lease, 0.0), fits);
            verdicts[usize::from(fits)] += 1;
            if fits {
                allocator.hold(account, lease);
                held.push(lease);
            }
        }
        assert!(verdicts[0] > 0 && verdicts[1] > 0);
    });
}

#[test]
fn a_refusal_names_its_cause_and_the_time_when_it_ends() {
    let (mut allocator, hog, terms) = (Allocator::new(100_000, 100_000), client(0, 0), Terms::default());
    let lease = |now, bytes| Lease { bytes, until_ms: now + 100_000 };
    let admitted = (0..).take_while(|_| allocator.admit(0, &hog, terms, lease(0, 1000))).count();
    assert_eq!(admitted, 48, "an idle server takes half its capacity at once, less the headroom");
    let refusal = allocator.refusal(&hog, terms, lease(0, 1000));
    assert_eq!(refusal.why, Why::Share);
    assert!(allocator.admit(0, &client(0, 1), terms, lease(0, 1000)));
    assert_eq!(allocator.refusal(&hog, terms, lease(0, 5000)).why, Why::Rate);
    assert_eq!(allocator.refusal(&hog, terms, lease(0, 50_000)).why, Why::Size);

    let retry = allocator.refusal(&hog, terms, lease(0, 1000)).retry_ms.unwrap();
    assert!((4000..4300).contains(&retry), "{retry}");
    assert!(!allocator.admit(retry - 300, &hog, terms, lease(retry - 300, 1000)));
    assert!(allocator.admit(retry, &hog, terms, lease(retry, 1000)));

    let capped = Terms { user: Allowance { weight: 1, cap: Some(1500) }, ..terms };
    assert!(!allocator.admit(50_000, &client(0, 1), capped, lease(50_000, 1000)));
    let refusal = allocator.refusal(&client(0, 1), capped, lease(50_000, 1000));
    assert_eq!((refusal.why, refusal.retry_ms), (Why::Cap, Some(50_000)));
}

#[test]
fn shares_are_max_min_among_registries_first() {
    let (mut ledger, plain) = (Ledger::default(), Terms::default());
    [(0, 100), (1, 100), (2, 500)].into_iter().for_each(|(user, amount)| ledger.add(&client(0, user), amount));
    assert_eq!([2, 0, 9].map(|user| ledger.share(&client(0, user), plain, 1000)), [800, 450, 400]);
    assert_eq!(ledger.pressure(&client(0, 0), plain, 0), 0.2);
    let double = Terms { user: Allowance { weight: 2, cap: None }, ..plain };
    assert_eq!(ledger.share(&client(0, 0), double, 1000), 600);

    (0..60).for_each(|user| ledger.add(&client(1, user), 15));
    assert_eq!(ledger.share(&client(0, 2), plain, 1000), 300);
    assert!(ledger.pressure(&client(1, 99), plain, 1) > ledger.pressure(&client(0, 2), plain, 1));
}

#[test]
fn what_never_expires_leaves_room_in_proportion() {
    let fill = |clients: &[Client], terms: Terms| {
        let mut ledger = Ledger::default();
        for client in clients {
            ledger.add(client, room(ledger.held(client), terms, 100_000 - ledger.total()) as i64);
        }
        (ledger.total() / 1000, room(ledger.held(&client(0, 255)), Terms::default(), 100_000 - ledger.total()) / 1000)
    };
    let plain = Terms::default();
    assert_eq!(fill(&[client(0, 0)], plain), (76, 14));
    assert_eq!(fill(&[client(0, 0), client(0, 0)], plain), (76, 14));
    assert_eq!(fill(&(0..200).map(|user| client(1, user)).collect::<Vec<_>>(), plain), (94, 4));
    assert_eq!(fill(&[client(0, 0)], Terms { user: Allowance { weight: 1, cap: Some(5000) }, ..plain }).0, 5);
}
