//! The registry at scale, through the verifying client: look-ups, membership, changes, and what access checks cost.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use vinelog_client::{Client, Home, Joining, NewLog, Options, Role};

use crate::load::{Load, per_second};
use crate::report::{Target, median};
use crate::vinelog::{pipeline, replay, start};

const DEPTH: usize = 10;
const USERS_PER_GROUP: usize = 10;
const SAMPLES: usize = 1000;
const CHANGES_IN_FLIGHT: usize = 128;
const VALID: Duration = Duration::from_secs(3600);

/// The figures, each with its target if it has one.
pub(crate) type Figures = Vec<(String, f64, Option<Target>)>;

/// A tree of groups that is ten deep, with all users in its deepest groups.
struct Tree {
    /// The index of the first group of each level, and then the number of groups.
    levels: Vec<usize>,
    users: usize,
}

pub(crate) async fn run(binary: &Path, folder: &Path, users: usize, rounds: u32, load: &Load) -> Result<Figures> {
    ensure!(users >= 4 * SAMPLES, "the registry needs at least {} users", 4 * SAMPLES);
    let (server, admin) = start(binary, folder).await?;
    let tree = Tree::new(users);
    let mut figures = vec![("Users added, a second".to_owned(), tree.fill(&admin).await?, None)];
    let asker = Client::with(Options::new(Home::at(folder.join("asker"))))?;
    asker.join(&admin.add_user("asker", VALID).await?, Joining::default()).await?;
    admin.add_to_group(&group(tree.levels[DEPTH] - 1), Role::Member, &["asker"]).await?;

    questions(&asker, &tree, &mut figures).await?;
    changes(&admin, users, &mut figures).await?;
    figures.push((
        format!("Server's peak memory with {users} users, MB"),
        server.peak_bytes()? as f64 / 1e6,
        Some(Target::AtMost(300.0)),
    ));
    access(&admin, &asker, rounds, load, &mut figures).await?;
    Ok(figures)
}

/// The first round meets names that the home has yet to pin and prove. The rest ask for the same again.
async fn questions(asker: &Client, tree: &Tree, figures: &mut Figures) -> Result<()> {
    let mut order: Vec<usize> = (0..tree.users).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let mut times_us: [[Vec<f64>; 3]; 2] = Default::default();
    for (round, sample) in (0..4).flat_map(|round| order.chunks(3).take(SAMPLES).map(move |sample| (round, sample))) {
        let [lookups, members, others] = &mut times_us[round.min(1)];
        timed(lookups, asker.lookup(&user(sample[0]))).await?;
        ensure!(timed(members, asker.group_has(&group(0), &user(sample[1]))).await?, "a member was not found");
        let other_half = group(3 - tree.ancestor(tree.home_of(sample[2]), 1));
        ensure!(!timed(others, asker.group_has(&other_half, &user(sample[2]))).await?, "a stranger was found");
    }
    for (when, times_us) in ["first time", "again"].into_iter().zip(times_us) {
        let [lookup, member, other] = times_us.map(median);
        figures.extend([
            (format!("Name look-up, {when}, µs"), lookup, None),
            (format!("Membership ten deep, {when}, × look-up"), member / lookup, Some(Target::AtMost(2.0))),
            (format!("Non-membership, {when}, × look-up"), other / lookup, Some(Target::AtMost(2.0))),
        ]);
    }
    Ok(())
}

async fn changes(admin: &Client, users: usize, figures: &mut Figures) -> Result<()> {
    let (large, mut times_us) = (users / 2, [Vec::new(), Vec::new()]);
    for (name, size) in [("small", 10), ("large", large)] {
        admin.create_group(name).await?;
        for names in (0..size).map(user).collect::<Vec<_>>().chunks(1000) {
            admin.add_to_group(name, Role::Member, names).await?;
        }
    }
    for newcomer in (large..large + SAMPLES / 4).map(|n| [user(n)]) {
        for (name, times_us) in ["small", "large"].into_iter().zip(&mut times_us) {
            timed(times_us, admin.add_to_group(name, Role::Member, &newcomer)).await?;
            admin.remove_from_group(name, Role::Member, &newcomer).await?;
        }
    }
    let [to_small, to_large] = times_us.map(median);
    figures.push(("Adding a member to a group of 10, µs".to_owned(), to_small, None));
    figures.push((format!("The same to a group of {large}, × that"), to_large / to_small, Some(Target::AtMost(2.0))));
    Ok(())
}

/// A log that its owner keeps to itself, beside one that is shared with the whole tree and read from its deepest group.
async fn access(admin: &Client, reader: &Client, rounds: u32, load: &Load, figures: &mut Figures) -> Result<()> {
    let mut ratios: [Vec<f64>; 3] = Default::default();
    for round in 0..3 * rounds {
        let (mut costs, mut logs) = ([[0.0; 3]; 2], Vec::new());
        for side in [round as usize % 2, 1 - round as usize % 2] {
            let (name, reader) = [("own", admin), ("shared", reader)][side];
            let log = admin.create(name, NewLog::default()).await?;
            if side == 1 {
                admin.share(name, &group(0)).await?;
            }
            costs[side][0] = 1.0 / per_second(load.records, pipeline(&log, load)).await?;
            let as_read = reader.log(&log.id().to_string()).await?;
            costs[side][1] = 1.0 / per_second(load.records, replay(&as_read, load, load.records)).await?;
            logs.push((side, log.writer().await?, log, Vec::new()));
        }
        // The two take turns, since the machine's speed drifts by more than is to be measured.
        for index in 0..load.singles.div_ceil(10) {
            for (_, writer, _, times_us) in &mut logs {
                timed(times_us, writer.append(load.record(index))).await?;
            }
        }
        for (side, writer, log, times_us) in logs {
            costs[side][2] = median(times_us);
            writer.close().await?;
            log.delete().await?;
        }
        (0..3).for_each(|figure| ratios[figure].push(costs[1][figure] / costs[0][figure]));
    }
    for (what, ratios) in ["pipelined appends", "replay", "one at a time"].into_iter().zip(ratios) {
        figures.push((format!("Time of {what} when shared, × unshared"), median(ratios), Some(Target::AtMost(1.05))));
    }
    Ok(())
}

impl Tree {
    /// Each level is about two and a half times as wide as the one above, and the deepest takes the groups that are left.
    fn new(users: usize) -> Self {
        let groups = users / USERS_PER_GROUP;
        let mut levels = vec![0, 1, 3];
        levels.extend(
            (3..=DEPTH).map(|level| (3 + level).max((groups as f64 / 2.5_f64.powi((DEPTH - level) as i32)) as usize)),
        );
        levels.iter_mut().fold(0, |least, start| {
            *start = least.max(*start);
            *start + 1
        });
        Self { levels, users }
    }

    /// Returns how many users were added a second.
    async fn fill(&self, admin: &Client) -> Result<f64> {
        let rate = per_second(
            self.users as u64,
            for_each(self.users, async |n| Ok(admin.add_user(&user(n), VALID).await.map(drop)?)),
        )
        .await?;
        let groups = self.levels[DEPTH];
        for_each(groups, async |n| Ok(admin.create_group(&group(n)).await.map(drop)?)).await?;
        let mut members = vec![Vec::new(); groups];
        (1..groups).for_each(|n| members[self.parent(n)].push(group(n)));
        (0..self.users).for_each(|n| members[self.home_of(n)].push(user(n)));
        for_each(groups, async |n| Ok(admin.add_to_group(&group(n), Role::Member, &members[n]).await?)).await?;
        Ok(rate)
    }

    fn level_of(&self, group: usize) -> usize {
        self.levels.partition_point(|start| *start <= group) - 1
    }

    fn parent(&self, group: usize) -> usize {
        let level = self.level_of(group);
        self.levels[level - 1] + group % (self.levels[level] - self.levels[level - 1])
    }

    fn ancestor(&self, group: usize, level: usize) -> usize {
        if self.level_of(group) == level { group } else { self.ancestor(self.parent(group), level) }
    }

    fn home_of(&self, user: usize) -> usize {
        self.levels[DEPTH - 1] + user % (self.levels[DEPTH] - self.levels[DEPTH - 1])
    }
}

async fn for_each(count: usize, work: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    futures::stream::iter(0..count).map(|n| work(n)).buffer_unordered(CHANGES_IN_FLIGHT).try_collect().await
}

async fn timed<T>(times_us: &mut Vec<f64>, work: impl Future<Output = vinelog_client::Result<T>>) -> Result<T> {
    let started = Instant::now();
    let value = work.await?;
    times_us.push(started.elapsed().as_secs_f64() * 1e6);
    Ok(value)
}

fn user(n: usize) -> String {
    format!("user-{n}")
}

fn group(n: usize) -> String {
    format!("group-{n}")
}
