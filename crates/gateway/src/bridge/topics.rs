//! Which log a topic goes to.
//!
//! A topic that is a valid name gets that name, unless it is another's. Names ignore case and topics do not, so each log
//! notes its topic in its metadata.

use vinelog_client::{Client, Error, Log, Name, NewLog, Result, Retention};

use crate::{aggregate, digest};

const META_KEY: &str = "mqtt_topic";
const MAX_NOTED_BYTES: usize = 1024;
const MAX_STEM_BYTES: usize = 240;
const MAX_NAMES_TRIED: u8 = 20;

/// Finds or makes the log of `topic`.
pub(super) async fn log_of(client: &Client, prefix: &str, topic: &str, keep: Retention) -> Result<Log> {
    let noted = noted(topic);
    for name in names(prefix, topic) {
        let log = match client.log(&name).await {
            Err(Error::NotFound(_)) => {
                match client.create(&name, NewLog::default().keep(keep).meta(META_KEY, &noted)).await {
                    Err(Error::NameTaken(_)) => client.log(&name).await,
                    made => {
                        return made
                            .inspect(|log| tracing::info!(topic = noted, log = log.name().as_str(), "made a log"));
                    }
                }
            }
            log => log,
        };
        // One that its owner made beforehand is the topic's if it is spelt just so.
        let is_its =
            |log: &Log| log.metadata().meta.get(META_KEY).map_or(log.name().local() == name, |own| *own == noted);
        match log {
            Ok(log)
                if is_its(&log) && !log.metadata().meta.contains_key(aggregate::META_KEY) && log.is_writable()? =>
            {
                return Ok(log);
            }
            Ok(_) | Err(Error::NotFound(_) | Error::NotAllowed(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Err(Error::Failed(format!("all names for the topic {noted:?} are taken\nhint: give another --prefix")))
}

fn noted(topic: &str) -> String {
    match topic.len() > MAX_NOTED_BYTES {
        true => format!("{}~{}", &topic[..topic.floor_char_boundary(MAX_NOTED_BYTES)], digest(&[topic.as_bytes()])),
        false => topic.to_owned(),
    }
}

/// The names that a topic's log may have, in the order in which they are tried.
fn names(prefix: &str, topic: &str) -> impl Iterator<Item = String> {
    let whole = format!("{prefix}{topic}");
    let is_name = |text: &str| !text.contains('@') && Name::parse(text, "x").is_ok();
    let stem: String =
        whole.chars().take(MAX_STEM_BYTES).map(|c| if is_name(&format!("x{c}x")) { c } else { '_' }).collect();
    let stem = stem[..stem.floor_char_boundary(MAX_STEM_BYTES)].trim_start().to_owned();
    let marked = move |attempt: u8| format!("{stem}~{:.8}", digest(&[topic.as_bytes(), &[attempt]]));
    Some(whole).filter(|whole| is_name(whole)).into_iter().chain((0..MAX_NAMES_TRIED).map(marked))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_has_valid_names_of_its_own() {
        let (long, id) = ("é".repeat(30_000), "a".repeat(64));
        let topics = [
            "a/b",
            "/50% °C/",
            "a@b",
            "a*b",
            " a",
            "a ",
            "a\u{202e}b\n",
            "\u{3000}",
            &id,
            &long,
            &(long.clone() + "x"),
        ];
        let firsts: Vec<String> = topics.iter().map(|topic| names("", topic).next().unwrap()).collect();
        assert_eq!(firsts[..2], topics[..2]);
        assert!(firsts[2].starts_with("a_b~"), "{}", firsts[2]);
        assert_eq!(firsts.iter().collect::<std::collections::HashSet<_>>().len(), topics.len());
        for name in topics.iter().flat_map(|topic| names("", topic).chain(names("mqtt/", topic))) {
            assert_eq!(Name::parse(&name, "main").unwrap().local(), name);
        }
    }
}
