//! `key backup` and `key restore`.

use vinelog_client::Home;
use zeroize::Zeroizing;

use crate::args::Key;
use crate::console;
use crate::failure::{Failure, Outcome};

const MAX_BACKUP_BYTES: usize = 1 << 20;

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

fn passphrase(is_new: bool) -> Outcome<Zeroizing<String>> {
    let given = std::env::var("VINELOG_PASSPHRASE").ok().filter(|given| !given.is_empty());
    given.map_or_else(|| console::secret("passphrase", is_new), |given| Ok(given.into()))
}
