//! Printing what is deleted afterwards, and so must not be left in a pipe that nobody reads, or in an unsynced file.

use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fdatasync, fstat};
use rustix::io::{Errno, ioctl_fionread};

use crate::console;
use crate::failure::{Failure, Outcome};

/// A reader that takes longer may be waiting for the command to end, and is not waited for again.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000 };

pub(crate) struct Handover {
    waits: bool,
}

impl Handover {
    pub(crate) fn new() -> Self {
        Self { waits: fstat(io::stdout()).is_ok_and(|out| FileType::from_raw_mode(out.st_mode) == FileType::Fifo) }
    }

    /// Fails if a pipe's reader leaves without having taken it, as `head` does.
    pub(crate) fn print(&mut self, bytes: &[u8]) -> Outcome {
        console::print(bytes)?;
        let (out, started) = (io::stdout(), Instant::now());
        let is_unread = || ioctl_fionread(&out).is_ok_and(|unread| unread > 0);
        while self.waits && is_unread() {
            // With no events asked for, only the end of the reader counts.
            if poll(&mut [PollFd::new(&out, PollFlags::empty())], Some(&PAUSE)) == Ok(1) && is_unread() {
                return Err(Failure::OutputClosed);
            }
            self.waits = started.elapsed() < PATIENCE;
        }
        Ok(())
    }

    /// Makes what was printed durable, if it went to a file.
    pub(crate) fn sync(&self) -> Outcome {
        match fdatasync(io::stdout()) {
            Ok(()) | Err(Errno::INVAL | Errno::ROFS) => Ok(()),
            Err(error) => Err(Failure::output(error.into())),
        }
    }
}
