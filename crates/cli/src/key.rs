//! `key backup` and `key restore`.

use std::io::{self, BufRead, IsTerminal, Read};

use vinelog_client::Home;
use zeroize::Zeroizing;

use crate::args::Key;
use crate::console;
use crate::failure::{Failure, Outcome};

const MAX_BACKUP_BYTES: usize = 1 << 20;
const MAX_PASSPHRASE_BYTES: u64 = 4096;

pub(crate) fn run(command: Key) -> Outcome {
    let home = Home::from_env()?;
    match command {
        Key::Backup { file } if file.exists() => Err(Failure::bad_input(format!(
            "{} exists already, and may be the only copy of another key\nhint: give a new file",
            file.display()
        ))),
        Key::Backup { file } => {
            let backup = home.backup(&passphrase(true)?)?;
            if file == *"-" {
                return console::print(backup.as_bytes());
            }
            vinelog_disk::write_new(&file, backup.as_bytes()).map_err(Failure::at(&file))?;
            console::tell(
                "note",
                format!("wrote {}; keep it and its passphrase away from this machine", file.display()),
            );
            Ok(())
        }
        Key::Restore { file } => {
            let backup = console::read_file(&file, "a backup", MAX_BACKUP_BYTES)?;
            Ok(home.restore(&String::from_utf8_lossy(&backup), &passphrase(false)?)?)
        }
    }
}

/// From `VINELOG_PASSPHRASE`, or else the terminal, or else the first line of standard input.
fn passphrase(is_new: bool) -> Outcome<Zeroizing<String>> {
    let unread = |error: io::Error| Failure::bad_input(format!("cannot read the passphrase: {error}"));
    if let Some(given) = std::env::var("VINELOG_PASSPHRASE").ok().filter(|given| !given.is_empty()) {
        return Ok(given.into());
    }
    if !io::stdin().is_terminal() {
        let line = io::stdin().lock().take(MAX_PASSPHRASE_BYTES + 1).lines().next().transpose().map_err(unread)?;
        return match Zeroizing::new(line.unwrap_or_default()) {
            line if (1..=MAX_PASSPHRASE_BYTES).contains(&(line.len() as u64)) => Ok(line),
            _ => Err(Failure::bad_input(
                "a passphrase of 1 to 4096 bytes is needed\n\
                 hint: type it at a terminal, pipe it to standard input, or set VINELOG_PASSPHRASE",
            )),
        };
    }
    let ask = |prompt| rpassword::prompt_password(prompt).map(Zeroizing::new).map_err(unread);
    let typed = ask("Passphrase: ")?;
    if is_new && ask("Again: ")? != typed {
        return Err(Failure::bad_input("the two passphrases differ"));
    }
    Ok(typed)
}
