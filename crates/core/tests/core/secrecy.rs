//! Encryption, receipts, descriptors and backups, with the wrong keys and with damaged bytes.

use vinelog_core::epoch::{Purpose, Secret};
use vinelog_core::passphrase::{self, UnlockError};
use vinelog_core::password::Verifier;
use vinelog_core::receipt::{self, ReceiptError};
use vinelog_core::tree::{self, Summary, Tree};
use vinelog_core::{Descriptor, Identity, Invalid, LogId, Metadata, Name, PublicKey, Signature, VerifiedLog, encode};

use crate::leaves;

fn new_log(owner: &Identity) -> VerifiedLog {
    let (name, writer) = (Name::parse("room/temp", "main").unwrap(), owner.writer_key(&[1; 16]));
    let metadata = Metadata::new(owner.signing_key().public(), writer.public(), "main", [1; 16]);
    Descriptor::create(&name, &metadata, &writer).verify().unwrap()
}

/// The receipt of the second of two records, made with the key of the record at `key_index`.
fn receipt_with_key_of(key_index: u64) -> (LogId, String) {
    let owner = Identity::generate();
    let log = new_log(&owner);
    let keys = Secret::generate().keyring(&[]).unwrap();
    let sealed = keys.newest().unwrap().seal(&[7; 12], 0, &leaves([(1, "first"), (2, "second")]));
    let mut tree = Tree::default();
    tree.extend(&Summary::of(0, &sealed));
    let writer = owner.writer_key(&log.metadata().nonce);
    let checkpoint = tree.checkpoint().sign(&log.id(), &writer).verify(&log.id(), &writer.public()).unwrap();
    let sealed: Vec<_> = sealed.iter().collect();
    let key = keys.record_key(key_index, sealed[key_index as usize]).unwrap();
    (log.id(), receipt::write(&log, &checkpoint, 1, sealed[1], Some(&key), &[tree::leaf_hash(sealed[0].bytes())]))
}

#[test]
fn a_receipt_opens_its_record_and_no_other() {
    let (id, text) = receipt_with_key_of(1);
    let proven = receipt::check(text.as_bytes(), &id).unwrap();
    assert_eq!((proven.n, proven.time_ns, &proven.data[..]), (2, 2, &b"second"[..]));
    assert!(receipt::check(text.as_bytes(), &LogId([0; 32])).is_err());

    let (id, text) = receipt_with_key_of(0);
    let error = receipt::check(text.as_bytes(), &id).unwrap_err();
    assert_eq!(error.to_string(), "the key is not the one that the record commits to");
}

#[test]
fn a_receipt_survives_being_saved_on_windows_and_being_cosigned() {
    let (id, text) = receipt_with_key_of(1);
    let saved = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    for text in [&saved, text.trim_end(), &format!("{text}\u{2014} witness.example AAAAAAAA\n")] {
        assert_eq!(receipt::check(text.as_bytes(), &id).unwrap().data, b"second");
    }
}

#[test]
fn no_changed_byte_of_a_receipt_goes_unnoticed() {
    let (id, text) = receipt_with_key_of(1);
    for position in 0..text.len() - 1 {
        let mut bytes = text.clone().into_bytes();
        bytes[position] ^= 2;
        assert!(receipt::check(&bytes, &id).is_err(), "byte {position}");
    }
}

#[test]
fn a_wrapped_key_opens_for_one_device_and_purpose() {
    let (reader, secret, log) = (Identity::generate(), Secret::generate(), LogId([1; 32]));
    let wrapped = secret.wrap(&reader.reader_key(), Purpose::Epoch(log, 1));
    assert_eq!(wrapped.open(&reader, Purpose::Epoch(log, 1)).unwrap().commitment(), secret.commitment());
    assert!(wrapped.open(&Identity::generate(), Purpose::Epoch(log, 1)).is_none());
    for other in [Purpose::Epoch(log, 0), Purpose::Epoch(LogId([2; 32]), 1), Purpose::Writer(log)] {
        assert!(wrapped.open(&reader, other).is_none());
    }
    let degenerate = borsh::from_slice(&[0; 32]).unwrap();
    assert_eq!(encode(&secret.wrap(&degenerate, Purpose::Writer(log))), [0; 80]);
}

#[test]
fn an_epochs_key_opens_those_before_it_and_none_after() {
    let secrets = [(); 3].map(|()| Secret::generate());
    let links = [secrets[1].link(&secrets[0]), secrets[2].link(&secrets[1])];
    let keyrings = [0, 1, 2].map(|epoch| secrets[epoch].keyring(&links[..epoch]).unwrap());
    for (written, writer) in keyrings.iter().enumerate() {
        let sealed = writer.newest().unwrap().seal(&[0; 12], 0, &leaves([(0, "text")]));
        let leaf = sealed.iter().next().unwrap();
        for (held, reader) in keyrings.iter().enumerate() {
            let opens = reader.record_key(0, leaf).and_then(|key| key.open(leaf, &mut Vec::new())).is_ok();
            assert_eq!((opens, reader.is_behind(leaf)), (held >= written, held < written));
        }
    }
    assert!(secrets[1].keyring(&links).is_none());
}

#[test]
fn a_password_is_checked_however_its_accents_are_composed() {
    let verifier = Verifier::of("caf\u{e9}");
    assert!(verifier.accepts("cafe\u{301}") && !verifier.accepts("cafe"));
    assert_ne!(verifier.digest(), Verifier::of("caf\u{e9}").digest());
}

#[test]
fn a_new_salt_gives_a_new_key() {
    let keys = Secret::generate().keyring(&[]).unwrap();
    let key_of = |salt, index| {
        let sealed = keys.newest().unwrap().seal(&salt, index, &leaves([(0, "same")]));
        *keys.record_key(index, sealed.iter().next().unwrap()).unwrap().0
    };
    assert_eq!(key_of([1; 12], 5), key_of([1; 12], 5));
    assert_ne!(key_of([1; 12], 5), key_of([2; 12], 5));
    assert_ne!(key_of([1; 12], 5), key_of([1; 12], 6));
}

#[test]
fn no_changed_byte_of_the_metadata_goes_unnoticed() {
    let descriptor = new_log(&Identity::generate()).descriptor().clone();
    for position in 0..descriptor.metadata.len() {
        let mut changed = descriptor.clone();
        changed.metadata[position] ^= 1;
        assert!(changed.verify().is_err(), "{position}");
    }
}

#[test]
fn a_key_of_small_order_signs_nothing() {
    // With the neutral point as key and as R, and S = 0, a lax verifier accepts any message.
    let (mut key, mut signature) = ([0; 32], [0; 64]);
    (key[0], signature[0]) = (1, 1);
    assert!(!PublicKey(key).signed(b"anything", &Signature(signature)));
}

#[test]
fn a_backup_needs_its_passphrase() {
    let text = passphrase::lock(b"secret", "caf\u{e9}");
    assert_eq!(**passphrase::unlock(&text.replace('\n', "\r\n"), "cafe\u{301}").unwrap(), *b"secret");
    assert_eq!(passphrase::unlock(&text, "cafe").unwrap_err(), UnlockError::WrongPassphrase);
}

#[test]
fn newer_formats_are_refused_by_name() {
    let newer = |what| Invalid::Newer { what, version: 2 };
    assert_eq!(Metadata::decode(br#"{"version":2,"novel":1}"#).unwrap_err(), newer("the log"));
    assert_eq!(passphrase::unlock("vinelog-key-backup v2\n", "").unwrap_err(), newer("the backup").into());
    let error = receipt::check(b"c2sp.org/tlog-proof@v2\n", &LogId([0; 32])).unwrap_err();
    assert_eq!(error, ReceiptError::Invalid(newer("the receipt")));
}

#[test]
fn a_run_of_records_opens_across_batches_and_epochs_and_names_the_one_that_does_not() {
    let secrets = [(); 2].map(|()| Secret::generate());
    let keys = secrets[1].keyring(&[secrets[1].link(&secrets[0])]).unwrap();
    // The counter from which keys are derived wraps within the second batch.
    let first = (1 << 31) - 3;
    let seal = |(epoch, salt, at): (u32, u8, u64)| {
        keys.get(epoch).unwrap().seal(&[salt; 12], first + at, &leaves([(0, ""), (0, "same")]))
    };
    let sealed = vinelog_core::Leaves::concat([(0, 1, 0), (0, 2, 2), (1, 3, 4)].map(seal).into());
    let (mut records, mut plain) = (Vec::from_iter((first..).zip(sealed.iter())), Vec::new());
    assert_eq!(keys.open(&records, &mut plain).unwrap(), [0..0, 0..4, 4..4, 4..8, 8..8, 8..12]);
    assert_eq!(plain, b"samesamesame");
    records[3].0 += 7;
    assert_eq!(keys.open(&records, &mut plain).unwrap_err().0, first + 10);
}
