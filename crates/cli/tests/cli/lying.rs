//! A server that lies is caught, and no false record is printed.

use vinelog_core::Leaves;
use vinelog_core::leaves::LeavesBuilder;
use vinelog_proto::v1;
use vinelog_registry::{Answer, Question, Target};

use crate::harness::{Net, User, numbers, wide_numbers};
use crate::liar::{Liar, Passing};

type Edit = fn(&mut Vec<(i64, Vec<u8>)>, usize);

/// Edits the chunk that holds a leaf index.
pub fn editing(index: u64, edit: Edit) -> impl FnMut(Passing<'_>) {
    move |passing| {
        let Passing::Chunk(first, chunk) = passing else { return };
        let leaves = Leaves::parse(chunk.records.clone()).unwrap();
        if (first..first + leaves.count()).contains(&index) {
            let mut records = leaves.iter().map(|leaf| (leaf.time_ns(), leaf.stored().to_vec())).collect();
            edit(&mut records, (index - first) as usize);
            let mut builder = LeavesBuilder::with_capacity(0);
            records.iter().for_each(|(time_ns, stored)| builder.push(*time_ns, stored));
            chunk.records = builder.finish().bytes().clone();
        }
    }
}

#[track_caller]
fn assert_caught(user: &User, args: &[&str], truth: &str) {
    let printed = user.run(args).expect(3).out;
    assert!(truth.starts_with(&printed) && printed.len() < truth.len());
}

#[test]
fn altered_dropped_and_reordered_records_are_caught() {
    let edits: [Edit; 5] = [
        |records, at| *records[at].1.last_mut().unwrap() ^= 1,
        |records, at| records[at].0 += 1,
        |records, at| drop(records.remove(at)),
        |records, at| records.insert(at, (0, b"invented".to_vec())),
        |records, at| if at + 1 < records.len() { records.swap(at, at + 1) } else { records.push(records[0].clone()) },
    ];
    let (net, truth) = (Net::start(), wide_numbers(1..=1500, 400));
    let liar = Liar::before(&net);
    for args in [&["create", "private"][..], &["create", "public", "--public"]] {
        let log = args[1];
        net.ok(args);
        net.pipe(&["append", log], truth.clone()).expect(0);
        assert_eq!(liar.lie(|_| {}).ok(&["read", log]), truth);
        for edit in edits {
            for index in [0, 1100, 1499] {
                assert_caught(liar.lie(editing(index, edit)), &["read", log], &truth);
            }
            let user = liar.lie(editing(1100, edit));
            assert_caught(user, &["read", &format!("{log}*"), "--follow", "--from", "1"], &truth);
            user.fails(&["verify", log], 3, "at record 1101:");
            user.fails(&["prove", log, "1101"], 3, "at record 1101:");
        }
    }
}

#[test]
fn so_are_false_heads_and_other_records_than_were_asked_for() {
    let lies: [fn(Passing<'_>); 7] = [
        |passing| {
            if let Passing::ReadRequest(request) = passing {
                request.from += 1
            }
        },
        |passing| {
            if let Passing::ReadRequest(request) = passing {
                request.to = 10
            }
        },
        |passing| {
            if let Passing::Head(head) = passing {
                head.first = 5
            }
        },
        |passing| {
            if let Passing::Head(head) = passing {
                head.checkpoint.as_mut().unwrap().size += 1
            }
        },
        |passing| {
            if let Passing::Head(head) = passing {
                head.checkpoint = None
            }
        },
        |passing| {
            if let Passing::Question(Question::Find(sought)) = passing {
                sought[0].target = Target::Name("b@main".into())
            }
        },
        |passing| {
            if let Passing::Question(Question::Find(sought)) = passing {
                sought[0].target = Target::Name("c@main".into())
            }
        },
    ];
    let net = Net::start();
    let liar = Liar::before(&net);
    for log in ["a", "b"] {
        net.ok(&["create", log]);
        net.fill(log, 1..=20);
    }
    for lie in lies {
        assert_caught(liar.lie(lie), &["read", "a"], &numbers(1..=20));
    }
    let hiding = liar.lie(|passing| {
        if let Passing::Listing(page) = passing {
            page.answer = vinelog_core::encode(&Answer::default()).into()
        }
    });
    assert_eq!(hiding.ok(&["list"]), "a@main\nb@main\n");
}

#[test]
fn no_record_can_be_hidden_from_a_time_range() {
    let net = Net::start();
    let liar = Liar::before(&net);
    let steady: Vec<u64> = (0..1500).collect();
    for (log, seconds) in [("steady", steady.clone()), ("stepped", [&[9999][..], &steady].concat())] {
        net.ok(&["create", log]);
        let rows: String = seconds.iter().map(|second| format!("{{\"time\":{}}}\n", 1_700_000_000 + second)).collect();
        // A small journal makes many batches.
        net.with("VINELOG_JOURNAL_LIMIT", "2kB").pipe(&["import", log, "-"], rows).expect(0);
        let args = ["read", log, "--since", "2023-11-14T22:15:00Z", "--until", "2023-11-14T22:35:00Z"];
        let truth = liar.lie(|_| {}).ok(&args);
        assert_eq!(truth.lines().count(), 1200);
        let lies: [fn(&mut v1::LocateRequest); 3] = [
            |request| request.min_time_ns += 600_000_000_000,
            |request| request.max_time_ns -= 600_000_000_000,
            |request| request.from += 700,
        ];
        for lie in lies {
            let user = liar.lie(move |passing| {
                if let Passing::LocateRequest(request) = passing {
                    lie(request)
                }
            });
            // What a time proof does not rule out is read, so some lies are in vain.
            let ended = user.run(&args);
            let is_caught = ended.code == Some(3) && truth.starts_with(&ended.out);
            assert!(is_caught || (log == "stepped" && ended.code == Some(0) && ended.out == truth), "{}", ended.err);
        }
    }
    let user = liar.lie(|passing| {
        if let Passing::Located(reply) = passing {
            reply.time_proof = vec![0; 4].into()
        }
    });
    user.fails(&["read", "stepped", "--since", "2023-11-14T22:15:00Z"], 3, "time index");
    let user = liar.lie(|passing| {
        if let Passing::Located(reply) = passing {
            reply.ordered_to = reply.ordered_from
        }
    });
    user.fails(&["read", "steady", "--since", "2023-11-14T22:15:00Z"], 3, "left records out");
}

#[test]
fn whatever_bit_is_flipped_the_output_is_true() {
    let (net, truth) = (Net::start(), numbers(1..=40));
    let liar = Liar::before(&net);
    net.ok(&["create", "a"]);
    net.fill("a", 1..=60);
    vinelog_testkit::for_seeds(60, |rng| {
        let (mut rng, field) = (rng.fork(), rng.u8(..4));
        let user = liar.lie(move |passing| {
            let bytes = match (passing, field) {
                (Passing::Chunk(_, chunk), 0) => &mut chunk.records,
                (Passing::Chunk(_, chunk), 1) => &mut chunk.proof,
                (Passing::Head(head), 2) => &mut head.checkpoint.as_mut().unwrap().root,
                (Passing::Head(head), 3) => &mut head.checkpoint.as_mut().unwrap().signature,
                _ => return,
            };
            let mut flipped = bytes.to_vec();
            flipped[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
            *bytes = flipped.into();
        });
        assert_caught(user, &["read", "a", "--from", "1", "--count", "40"], &truth);
    });
}

#[test]
fn a_rollback_is_caught_until_it_is_trusted() {
    let mut net = Net::start();
    net.ok(&["create", "a", "--public"]);
    net.fill("a", 1..=5);
    net.back_up_data("backup");
    net.ok(&["create", "newer"]);
    net.fill("a", 6..=9);
    let reader = net.stranger("reader");
    let follower = reader.spawn(&["read", "a", "--follow", "--from", "1", "--cursor", "c"]);
    follower.expect_numbers(1..=9);
    net.restore_data("backup");

    follower.wait().expect(3).saying("rolled back");
    for args in
        [&["read", "a"][..], &["info", "a"], &["verify", "a"], &["append", "a", "x"], &["read", "newer"], &["list"]]
    {
        net.fails(args, 3, "rolled back");
    }
    net.ok(&["trust", "a"]);
    net.ok(&["trust", "newer"]);
    assert_eq!(net.ok(&["append", "newer", "x"]), "1\n");
    reader.fails(&["read", "a"], 3, "vinelog trust");
    reader.run(&["trust", "a"]).expect(0).saying("--reset");
    assert_eq!(net.ok(&["append", "a", "new"]), "6\n");
    assert_eq!(reader.ok(&["read", "a", "--cursor", "c"]), "new\n");
}

#[test]
fn a_fork_is_caught_at_the_same_size_and_beyond() {
    let mut net = Net::start();
    net.ok(&["create", "a"]);
    net.fill("a", 1..=5);
    net.back_up_data("backup");
    let copy = net.copy_of_home("copy");
    net.ok(&["append", "a", "one way"]);
    net.restore_data("backup");
    for record in ["another way", "further"] {
        copy.ok(&["append", "a", record]);
        net.fails(&["read", "a"], 3, "has forked");
        net.fails(&["append", "a", "x"], 3, "has forked");
    }
    net.ok(&["trust", "a"]);
    assert_eq!(net.ok(&["append", "a", "x"]), "8\n");
}

#[test]
fn a_log_whose_end_is_lost_has_no_newest_record() {
    let net = Net::start();
    net.ok(&["create", "log"]);
    net.fill("log", 1..=3);
    let liar = Liar::before(&net);
    let user = liar.lie(|passing| {
        if let Passing::Head(head) = passing {
            head.severed = true
        }
    });
    user.fails(&["prove", "log", "-1"], 3, "the rest of the log is damaged");
    user.ok(&["prove", "log", "3"]);
    assert_eq!([user, &net.admin].map(|home| home.json(&["info", "log"])[0]["severed"].clone()), [true, false]);
}
