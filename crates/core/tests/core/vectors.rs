//! The RFC 6962 proofs and the signed log that other implementations made.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use vinelog_core::tree::{self, Frontier, Hash};
use vinelog_core::{PublicKey, VerifiedCheckpoint, checkpoint};

fn vectors(name: &str) -> Option<String> {
    Some(std::fs::read_to_string(vinelog_testkit::data_file(&format!("vectors/{name}"))?).unwrap())
}

fn hash(value: &Value) -> Option<Hash> {
    BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap().try_into().ok()
}

/// Runs each case and counts the valid ones. A hash of the wrong length is refused, as it is on the wire.
fn run(text: &str, check: impl Fn(&Value, &[Hash]) -> Option<bool>) -> (usize, usize) {
    let mut valid = 0;
    for line in text.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let proof: Option<Vec<Hash>> = case["proof"].as_array().into_iter().flatten().map(hash).collect();
        match proof.and_then(|proof| check(&case, &proof)) {
            Some(holds) => {
                assert_eq!(holds, case["wantErr"] == false, "{}", case["file"]);
                valid += usize::from(holds);
            }
            None => assert!(case["wantErr"] == true || hash(&case["root1"]).is_none(), "{}", case["file"]),
        }
    }
    (text.lines().count(), valid)
}

#[test]
fn inclusion_proofs() {
    let Some(text) = vectors("inclusion.jsonl") else { return };
    let counts = run(&text, |case, proof| {
        let (index, size) = (case["leafIdx"].as_u64().unwrap(), case["treeSize"].as_u64().unwrap());
        Some(tree::check_inclusion(proof, index, &hash(&case["leafHash"])?, size, &hash(&case["root"])?).is_ok())
    });
    assert_eq!(counts, (98, 6));
}

#[test]
fn consistency_proofs() {
    let Some(text) = vectors("consistency.jsonl") else { return };
    let counts = run(&text, |case, proof| {
        let (old, new) = (case["size1"].as_u64().unwrap(), case["size2"].as_u64().unwrap());
        Some(tree::check_consistency(proof, (old, &hash(&case["root1"])?), (new, &hash(&case["root2"])?)).is_ok())
    });
    // The sixth valid case has 12-byte roots, which no SHA-256 tree has.
    assert_eq!(counts, (98, 5));
}

#[test]
fn a_log_signed_by_another_implementation() {
    let Some(text) = vectors("signed-log.json") else { return };
    let log: Value = serde_json::from_str(&text).unwrap();
    let verifier_key = log["verifier_key"].as_str().unwrap();
    let [origin, _, key] = verifier_key.splitn(3, '+').collect::<Vec<_>>()[..] else { panic!() };
    let key = PublicKey(BASE64_STANDARD.decode(key).unwrap()[1..].try_into().unwrap());
    assert_eq!(checkpoint::verifier_key(origin, &key), verifier_key);

    let mut tree = Frontier::default();
    for (size, note) in log["checkpoints"].as_array().unwrap().iter().enumerate() {
        let note = note.as_str().unwrap();
        let checkpoint = VerifiedCheckpoint::from_note(note, origin, &key).unwrap();
        assert_eq!((checkpoint.size, checkpoint.root), (size as u64, tree.root_hash()));
        assert_eq!(checkpoint.signed().to_note(origin, &key), note);
        let altered = note.replacen(&format!("\n{size}\n"), &format!("\n{}\n", size + 1), 1);
        assert!(VerifiedCheckpoint::from_note(&altered, origin, &key).is_err());
        if let Some(leaf) = log["leaves"][size].as_str() {
            tree.push(0, tree::leaf_hash(leaf.as_bytes()));
        }
    }
    assert_eq!(tree.size(), 15);
}
