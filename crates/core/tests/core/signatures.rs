//! Signatures that lax verifiers disagree on, against another strict one.

use curve25519_dalek::constants::EIGHT_TORSION;
use curve25519_dalek::{EdwardsPoint, Scalar};
use sha2::{Digest, Sha512};
use vinelog_core::{PublicKey, Signature};

#[test]
fn verification_is_as_strict_as_that_of_ed25519_dalek() {
    let points = |secret: u64| {
        let both = [Scalar::ZERO, Scalar::from(secret)].into_iter();
        both.flat_map(|scalar| {
            EIGHT_TORSION.map(|torsion| (scalar, (EdwardsPoint::mul_base(&scalar) + torsion).compress().0))
        })
    };
    let mut accepted = 0;
    for (secret, key) in points(12_345) {
        for ((nonce, r), message) in points(67_890).flat_map(|nonce| (0..16u8).map(move |message| (nonce, [message]))) {
            let challenge =
                Scalar::from_bytes_mod_order_wide(&Sha512::digest([&r[..], &key, &message].concat()).into());
            let s = (nonce + challenge * secret).to_bytes();
            for s in [s, plus_order(s)] {
                let signature: [u8; 64] = [r, s].concat().try_into().unwrap();
                let other = ed25519_dalek::VerifyingKey::from_bytes(&key).unwrap();
                let expected = other.verify_strict(&message, &ed25519_dalek::Signature::from_bytes(&signature)).is_ok();
                assert_eq!(PublicKey(key).signed(&message, &Signature(signature)), expected, "{key:?} {signature:?}");
                accepted += u32::from(expected);
            }
        }
    }
    assert!(accepted >= 16);
}

fn plus_order(s: [u8; 32]) -> [u8; 32] {
    let (order_less_one, mut carry) = ((-Scalar::ONE).to_bytes(), 1);
    std::array::from_fn(|at| {
        let sum = u16::from(s[at]) + u16::from(order_less_one[at]) + carry;
        carry = sum >> 8;
        sum as u8
    })
}
