//! One request at a time for each idempotency key, among all the gateways of a home.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_UNLCK, F_WRLCK, SEEK_SET, flock};
use parking_lot::Mutex;
use vinelog_client::Result;

use crate::files::{at, lock_file};

const POLL: Duration = Duration::from_millis(5);

/// A key stands for one byte of an empty file, which is locked. The kernel frees the locks of a gateway that dies.
pub(super) struct Turns {
    path: PathBuf,
    file: File,
    /// The kernel would grant this process its own bytes again.
    held: Mutex<HashSet<i64>>,
}

pub(super) struct Turn<'a> {
    turns: &'a Turns,
    offset: i64,
}

impl Turns {
    pub(super) fn open(path: PathBuf) -> Result<Self> {
        Ok(Self { file: lock_file(&path)?, path, held: Mutex::default() })
    }

    pub(super) async fn take(&self, key: &[u8; 32]) -> Result<Turn<'_>> {
        let offset = (u64::from_le_bytes(std::array::from_fn(|at| key[at])) >> 2) as i64;
        while !self.held.lock().insert(offset) {
            tokio::time::sleep(POLL).await;
        }
        let turn = Turn { turns: self, offset };
        loop {
            match self.set(offset, F_WRLCK) {
                Ok(_) => return Ok(turn),
                Err(Errno::EAGAIN | Errno::EACCES) => tokio::time::sleep(POLL).await,
                Err(errno) => return Err(at(&self.path)(errno.into())),
            }
        }
    }

    fn set(&self, l_start: i64, kind: i32) -> nix::Result<i32> {
        let range = flock { l_type: kind as i16, l_whence: SEEK_SET as i16, l_start, l_len: 1, l_pid: 0 };
        fcntl(&self.file, FcntlArg::F_OFD_SETLK(&range))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = self.turns.set(self.offset, F_UNLCK);
        self.turns.held.lock().remove(&self.offset);
    }
}
