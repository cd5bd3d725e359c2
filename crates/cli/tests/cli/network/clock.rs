//! A wall clock that can be stepped under a running process. That needs Debian's `faketime`.

use tempfile::TempDir;

use crate::harness::{User, has_programs};

pub const YEAR_SECONDS: i64 = 365 * 86_400;

pub struct Clock(TempDir);

impl Clock {
    pub fn new() -> Option<Self> {
        has_programs(&["faketime"]).then(|| Self(tempfile::tempdir().unwrap())).inspect(|clock| clock.set_off(0))
    }

    /// From now on it is this far ahead of the real one. The monotonic clock stays real.
    pub fn set_off(&self, seconds: i64) {
        let draft = self.0.path().join("draft");
        std::fs::write(&draft, format!("{seconds:+}\n")).unwrap();
        std::fs::rename(draft, self.0.path().join("offset")).unwrap();
    }

    /// The user, with commands that go by this clock.
    pub fn given_to(&self, user: &User) -> User {
        user.with_faketime()
            .with("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset").to_str().unwrap())
            .with("FAKETIME_NO_CACHE", "1")
            .with("NO_FAKE_STAT", "1")
    }
}
