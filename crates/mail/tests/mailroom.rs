//! The mailroom against a plain map, through restarts, power cuts and damage.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, mpsc};

use vinelog_disk::Disk;
use vinelog_fair::Client;
use vinelog_mail::{Change, Limits, Mailroom, Parcel, Review, Row, Verdict, Which};
use vinelog_registry::mail::{Addressee, Envelope, Form, Letter, MessageId};
use vinelog_registry::{Id, Kind, Ref};
use vinelog_testkit::{SimDisk, for_seeds};

const LIMITS: Limits = Limits { inbox_bytes: 1_000_000 };
const FOR_EVER: u64 = u64::MAX / 2;

/// Whether each row is done, by message and user.
type Model = BTreeMap<(u8, u8), bool>;

fn open(disk: &SimDisk) -> Mailroom {
    let (room, faults) = Mailroom::open(Arc::new(disk.clone()), LIMITS, 0).unwrap();
    assert_eq!(faults, [""; 0]);
    room
}

fn user(n: u8) -> Ref {
    Id([n; 32]).of(Kind::User, Id([0; 32]))
}

fn letter(message: u8) -> Arc<Letter> {
    let (from, to, server, return_to) = Default::default();
    let envelope =
        Envelope { from, to, return_to, server, time_us: message.into(), form: Form::Opaque, presented_bytes: 1 };
    Arc::new(Letter { envelope, body: vec![message; 30_000] })
}

fn parcel(message: u8, users: &[u8], is_done: bool) -> Parcel {
    let rows = users.iter().map(|n| Row { to: Addressee::Inbox(user(*n)), is_done }).collect();
    let payer = Client { registry: [0; 32], user: [message % 2; 32] };
    Parcel {
        id: MessageId([message; 16]),
        payer,
        until_ms: FOR_EVER,
        rows,
        letter: (!is_done).then(|| letter(message)),
    }
}

fn make(room: &Mailroom, change: Change) -> Option<(Vec<Verdict>, HashMap<Client, u64>)> {
    let ((sender, outcome), mut charges) = (mpsc::channel(), HashMap::new());
    room.stage(vec![change], move |result| sender.send(result.ok()).unwrap());
    room.commit(0, |changed| charges = changed);
    Some((outcome.try_recv().unwrap()?.remove(0), charges))
}

/// It also checks the inboxes and the letters against the rows.
fn contents(room: &Mailroom) -> Model {
    let (cases, next) = room.cases(Which::All, None).unwrap();
    let rows = cases
        .iter()
        .flat_map(|case| case.rows.iter().map(|row| ((case.id.0[0], row.to.inbox().unwrap().id.0[0]), row.is_done)));
    let model: Model = rows.collect();
    for n in 0..3 {
        let waiting: Vec<u8> = model
            .iter()
            .filter(|((_, to), is_done)| *to == n && !**is_done)
            .map(|((message, _), _)| *message)
            .collect();
        let listed: Vec<MessageId> = room.inbox(&user(n), None, 1000).unwrap().iter().map(|listed| listed.id).collect();
        let expected: Vec<_> = waiting.iter().map(|message| (MessageId([*message; 16]), letter(*message))).collect();
        assert!(room.load(&user(n), &listed).unwrap() == expected && listed.len() == expected.len());
    }
    assert_eq!(
        (next, room.waiting().unwrap()),
        (None, cases.iter().filter(|case| case.letter_bytes.is_some()).count() as u64)
    );
    model
}

#[test]
fn whatever_fails_each_acknowledged_change_stays_and_no_receipt_is_undone() {
    for_seeds(25, |rng| {
        let (mut disk, mut model) = (SimDisk::default(), Model::new());
        for _ in 0..4 {
            let (room, mut in_doubt) = (open(&disk), None);
            assert_eq!(contents(&room), model);
            let loses_power = rng.bool();
            if loses_power {
                disk.lose_power_at(rng.u64(..300))
            } else {
                disk.fail_once_at(rng.u64(..300))
            }
            for _ in 0..40 {
                let (message, to, mut next) = (rng.u8(..25), rng.u8(..3), model.clone());
                let change = match rng.u8(..10) {
                    0 | 1 => {
                        let _ = room.maintain(0, 0);
                        continue;
                    }
                    2 => {
                        next.retain(|row, is_done| *row != (message, to) || *is_done);
                        Change::Drop(MessageId([message; 16]), vec![Addressee::Inbox(user(to))])
                    }
                    kind => {
                        *next.entry((message, to)).or_default() |= kind < 7;
                        Change::Keep(parcel(message, &[to], kind < 7), None)
                    }
                };
                if make(&room, change).is_none() {
                    in_doubt = Some(next);
                    break;
                }
                model = next;
            }
            if !loses_power && disk.has_failed() {
                room.maintain(0, 0).unwrap();
                assert!([Some(&model), in_doubt.as_ref()].contains(&Some(&contents(&room))));
            }
            disk = disk.reboot(rng);
            if rng.u8(..4) == 0 {
                disk.remove("index.v1").unwrap();
            }
            let found = contents(&open(&disk));
            model = in_doubt.filter(|next| *next == found).unwrap_or(model);
        }
    });
}

#[test]
fn a_body_is_stored_once_and_its_space_is_freed_and_its_receipts_lapse() {
    let disk = SimDisk::default();
    let room = open(&disk);
    for message in 0..100 {
        make(&room, Change::Keep(parcel(message, &[0, 1], false), None)).unwrap();
        make(&room, Change::Keep(parcel(message, &[1, 2], false), None)).unwrap();
    }
    assert!((3_000_000..3_400_000).contains(&disk.used_bytes("mail")));
    let receive =
        |message| make(&room, Change::Keep(Parcel { until_ms: 50, ..parcel(message, &[0, 1, 2], true) }, None));
    (1..100).for_each(|message| _ = receive(message));
    room.maintain(0, 0).unwrap();
    assert!(disk.used_bytes("mail") < 600_000);
    assert_eq!(make(&room, Change::Keep(parcel(7, &[1], false), None)).unwrap().0, [Verdict::Done]);
    assert_eq!(contents(&room).len(), 300);

    for case in room.due(FOR_EVER).unwrap() {
        let rows = case.rows.into_iter().map(|row| (row, true)).collect();
        make(
            &room,
            Change::Review(Review { id: case.id, version: case.version, rows, cause: String::new(), patience_ms: 0 }),
        )
        .unwrap();
    }
    room.maintain(FOR_EVER, 49).unwrap();
    assert_eq!(contents(&room).len(), 300);
    room.maintain(FOR_EVER, FOR_EVER).unwrap();
    assert_eq!(contents(&room), Model::from([((0, 0), false), ((0, 1), false), ((0, 2), false)]));
    assert_eq!(make(&room, Change::Recheck(MessageId([9; 16]))).unwrap().1[&parcel(1, &[], true).payer], 0);
}

#[test]
fn a_wait_goes_on_when_the_clock_goes_back() {
    let (room, ahead_ms) = (open(&SimDisk::default()), 1 << 40);
    room.stage(vec![Change::Keep(parcel(1, &[0], false), None)], drop);
    room.commit(ahead_ms, drop);
    assert_eq!(room.due(ahead_ms).unwrap(), []);

    let case = room.due(0).unwrap().remove(0);
    let rows = case.rows.into_iter().map(|row| (row, false)).collect();
    let review = Review { id: case.id, version: case.version, rows, cause: String::new(), patience_ms: 5000 };
    make(&room, Change::Review(review)).unwrap();
    assert_eq!(room.due(0).unwrap(), []);
    assert_eq!(room.due(1000).unwrap()[0].since_ms, Some(0));
}

#[test]
fn one_sender_leaves_room_in_an_inbox_for_another_and_is_held_to_their_share() {
    let room = open(&SimDisk::default());
    let send = |message, to: &[u8], share| make(&room, Change::Keep(parcel(message, to, false), share)).unwrap().0;
    let taken = (0..100).take_while(|n| send(2 * n, &[0], Some(u64::MAX)) == [Verdict::Waits]).count();
    assert_eq!(taken, 26);
    assert_eq!(send(200, &[0, 1], Some(u64::MAX)), [Verdict::InboxFull, Verdict::Waits]);
    assert_eq!(send(200, &[0], None), [Verdict::Waits]);
    assert_eq!(send(1, &[0], Some(40_000)), [Verdict::Waits]);
    assert_eq!(send(3, &[2], Some(40_000)), [Verdict::OverShare]);
}

#[test]
fn a_damaged_letter_is_never_served_and_is_taken_again() {
    for keeps_index in [true, false] {
        let disk = SimDisk::default();
        let room = open(&disk);
        for (message, to) in [(1, 0), (1, 1), (2, 0)] {
            make(&room, Change::Keep(parcel(message, &[to], false), None)).unwrap();
        }
        room.maintain(0, 0).unwrap();
        drop(room);
        disk.flip_bit(&disk.list().unwrap().into_iter().find(|name| name.starts_with("mail")).unwrap(), 1000);
        if !keeps_index {
            disk.remove("index.v1").unwrap();
        }
        let (room, _) = Mailroom::open(Arc::new(disk.clone()), LIMITS, 0).unwrap();
        assert_eq!(room.audit().unwrap().len(), 1);
        assert_eq!([1, 2].map(|message| room.letter(MessageId([message; 16])).unwrap().is_some()), [false, true]);
        let offer = Parcel { letter: None, ..parcel(1, &[0, 1], false) };
        assert_eq!(make(&room, Change::Keep(offer, None)).unwrap().0, [Verdict::Lacks; 2]);
        make(&room, Change::Keep(parcel(1, &[0, 1], false), None)).unwrap();
        assert_eq!(contents(&room), Model::from([((1, 0), false), ((1, 1), false), ((2, 0), false)]));
    }
}
