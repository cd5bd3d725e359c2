//! The faults. Each is undone before the next begins.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{Check, LOGS, Verdict};
use crate::liar::{Liar, Passing};
use crate::network::Lan;
use crate::network::clock::YEAR_SECONDS;
use crate::network::disk::Disk;

/// A server looks at what is due, and drops what has lapsed, at least this often.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);
const SLOW_REMOVAL: Duration = Duration::from_secs(30);

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault { $($(#[$doc])* $name,)* }
        pub const FAULTS: &[Fault] = &[$(Fault::$name,)*];
    };
}

faults! {
    Kill,
    KillAll,
    Pause,
    CutOne,
    CutAll,
    /// It is cut off first, so that all that it alone has is lost.
    Wipe,
    FlipBits,
    Lie,
    Twins,
    Replace,
    MoveMain,
    FillDisks,
    ClocksAhead,
    ClocksBack,
    /// Of all servers at once.
    CutPower,
}

impl Check {
    pub fn inflict(&mut self, fault: Fault, victim: usize) -> Verdict {
        eprintln!("{} {fault:?} of server {victim}", jiff::Timestamp::now());
        *self.inflicted.entry(fault).or_default() += 1;
        let (name, old_mail) = (self.net.servers[victim].name.clone(), std::mem::take(&mut self.mail_to_repeat));
        self.clients.is_away.store(self.rng.u8(..3) > 0, Ordering::SeqCst);
        match fault {
            Fault::Kill => {
                self.net.kill(victim);
                self.progress()?;
                self.net.restart(victim);
            }
            Fault::KillAll => {
                (0..=self.storing).for_each(|at| self.net.kill(at));
                self.restart_all(victim);
            }
            Fault::Pause => {
                self.net.signal(victim, Signal::STOP);
                self.progress()?;
                self.net.signal(victim, Signal::CONT);
            }
            Fault::CutOne => {
                self.lan().part(|host| usize::from(host == victim));
                self.progress()?;
                self.lan().heal();
            }
            Fault::CutAll => {
                self.lan().part(|host| host);
                self.linger();
                self.lan().heal();
            }
            Fault::Wipe => {
                self.until("all is whole before a wipe", Self::is_whole)?;
                self.lan().part(|host| usize::from(host == victim));
                self.linger();
                self.net.wipe(victim);
                self.lan().heal();
                self.progress()?;
                self.net.rejoin(victim, &[]);
                self.until("the wiped server is made up for", Self::is_whole)?;
            }
            Fault::FlipBits => self.flip_bits(victim),
            Fault::Lie => self.lie(victim),
            Fault::Twins => {
                self.clients.has_twin.store(true, Ordering::SeqCst);
                self.linger();
                self.lan().part(|host| usize::from(host == victim));
                self.linger();
                self.lan().heal();
                self.linger();
                self.clients.has_twin.store(false, Ordering::SeqCst);
            }
            Fault::Replace => {
                self.remove(&name);
                self.progress()?;
                self.net.wipe(victim);
                self.net.rejoin(victim, &[]);
            }
            Fault::MoveMain => {
                let holds = self.net.patiently(&["group", "members", "main@gv"]).contains(&format!("{name}@gv"));
                self.net.run(&[
                    "group",
                    "add",
                    "main@gv",
                    &format!("{}@gv", self.net.servers[(victim + 1) % self.storing].name),
                ]);
                self.net.run(&["group", if holds { "remove" } else { "add" }, "main@gv", &format!("{name}@gv")]);
                self.progress()?;
                self.net.patiently(&["group", "add", "main@gv", &format!("{name}@gv")]);
                self.until("main has three voters again", Self::is_whole)?;
            }
            Fault::FillDisks => self.fill_disks(victim)?,
            Fault::ClocksAhead => self.step_clocks(victim, YEAR_SECONDS)?,
            Fault::ClocksBack => self.step_clocks(victim, -YEAR_SECONDS)?,
            Fault::CutPower => {
                self.cut_power(victim);
                // The second cut comes while they recover from the first.
                if self.rng.bool() {
                    std::thread::sleep(Duration::from_millis(self.rng.u64(..2000)));
                    self.cut_power(victim);
                }
                self.recovery()?;
            }
        }
        self.note_ended_servers();
        self.progress()?;
        self.send_again(&old_mail);
        Ok(())
    }

    /// Shows what the server still has each second, since that is all that tells why a removal is slow.
    fn remove(&self, name: &str) {
        std::thread::scope(|scope| {
            let (net, started) = (&self.net.admin, Instant::now());
            let removal = scope.spawn(|| net.patiently(&["server", "remove", name]));
            while !removal.is_finished() {
                std::thread::sleep(Duration::from_secs(1));
                let listed = net.run(&["server", "list"]).out;
                listed.lines().filter(|line| line.contains("leaving")).for_each(|line| eprintln!("    {line}"));
                if started.elapsed() > SLOW_REMOVAL {
                    eprintln!("    {:?}", Vec::from_iter(LOGS.iter().map(|log| self.net.whole_on(log))));
                }
            }
        });
    }

    /// The start of a segment is synced, so this is damage and no torn tail.
    fn flip_bits(&mut self, victim: usize) {
        for segment in self.net.segments(victim) {
            let Ok(file) = std::fs::File::options().read(true).write(true).open(segment) else { continue };
            for _ in 0..5 {
                let (offset, mut byte) = (self.rng.u64(..=file.metadata().unwrap().len() / 3), [0]);
                file.read_at(&mut byte, offset).unwrap();
                file.write_all_at(&[byte[0] ^ 1 << self.rng.u8(..8)], offset).unwrap();
            }
        }
        self.read_whole(&self.reader.through(&self.net.servers[victim].address));
    }

    fn lie(&mut self, victim: usize) {
        let (server, mut rng) = (&self.net.servers[victim], self.rng.fork());
        let liar = Liar::posing_as(&self.reader, &server.address, &server.data);
        let user = liar.lie(move |passing| match passing {
            Passing::Head(head) if rng.u8(..4) == 0 => head.checkpoint.as_mut().unwrap().size /= 2,
            Passing::Chunk(_, chunk) if rng.bool() => {
                let mut records = chunk.records.to_vec();
                *records.last_mut().unwrap() ^= 1;
                chunk.records = records.into();
            }
            _ => {}
        });
        (0..3).for_each(|_| _ = self.read_whole(user));
    }

    /// One disk fills, and then all of them.
    fn fill_disks(&mut self, victim: usize) -> Verdict {
        self.net.disks[victim].fill();
        self.progress()?;
        self.recovery()?;
        if self.rng.bool() {
            self.net.restart(victim);
        }
        self.net.disks.iter().for_each(Disk::fill);
        self.linger();
        self.net.disks.iter().for_each(Disk::make_room);
        self.recovery()
    }

    /// One clock steps, and then all of them, so that no sound server makes up for what the others drop.
    fn step_clocks(&mut self, victim: usize, seconds: i64) -> Verdict {
        self.net.clocks[victim].set_off(seconds);
        self.progress()?;
        self.net.clocks.iter().for_each(|clock| clock.set_off(seconds));
        let (stepped, first_mail) = (Instant::now(), self.clients.history().sent_mail.len());
        self.until("a client is told of the step", |check| {
            check.net.run(&["kv", "get", "none"]).err.contains("off the server's")
        })?;
        if self.rng.bool() {
            self.net.restart(victim);
        }
        self.clients.is_away.store(false, Ordering::SeqCst);
        self.progress_without_puts()?;
        std::thread::sleep(UPKEEP_EVERY.saturating_sub(stepped.elapsed()));
        self.mail_to_repeat = self.clients.history().sent_mail[first_mail..].to_vec();
        self.net.clocks.iter().for_each(|clock| clock.set_off(0));
        self.recovery()
    }

    /// The servers are stopped first, so that none sees its disk fail, or answers for a write that it has lost.
    fn cut_power(&mut self, first_back: usize) {
        (0..=self.storing).for_each(|at| self.net.signal(at, Signal::STOP));
        self.net.disks.iter().for_each(Disk::cut_power);
        (0..=self.storing).for_each(|at| self.net.kill(at));
        self.net.disks.iter().for_each(Disk::restore_power);
        self.restart_all(first_back);
    }

    fn restart_all(&mut self, first: usize) {
        (0..=self.storing).for_each(|at| self.net.restart((at + first) % (self.storing + 1)));
    }

    fn linger(&mut self) {
        std::thread::sleep(Duration::from_millis(self.rng.u64(1500..4000)));
    }

    fn lan(&self) -> &Lan {
        self.net.lan.as_ref().unwrap()
    }
}
