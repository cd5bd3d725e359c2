//! Compares the three ways to judge clients, and prints a table. With a path, it also draws a plot there.

mod plot;
mod scenarios;
mod simulation;

use crate::simulation::Policy;

const SEED: u64 = 1;

fn main() -> anyhow::Result<()> {
    let (scenarios, mut rows) = (scenarios::all(), Vec::new());
    println!("| Scenario | Judged by | Furthest from max-min | Utilisation | Modest puts accepted | |");
    println!("|---|---|---|---|---|---|");
    for scenario in &scenarios {
        let percent = |part: f64| format!("{:.1}%", 100.0 * part);
        let run = |policy: Policy| {
            let outcome = simulation::run(scenario, policy, SEED);
            println!(
                "| {} | {} | {} | {} | {} | {} |",
                scenario.name,
                policy.name(),
                percent(outcome.worst_error),
                percent(outcome.utilisation),
                outcome.modest_accepted.map(percent).unwrap_or_default(),
                if outcome.meets_targets() { "met" } else { "missed" }
            );
            outcome
        };
        // Only the allocator's own policy knows of registries.
        if scenario.bidders.iter().any(|bidder| bidder.registry != 0) {
            run(Policy::Stored);
        } else {
            rows.push((scenario, Policy::ALL.map(run)));
        }
    }
    std::env::args_os().nth(1).map_or(Ok(()), |path| plot::draw(path.as_ref(), &rows))
}

#[test]
fn the_shipped_policy_meets_its_targets_in_every_scenario() {
    for scenario in scenarios::all() {
        assert!(simulation::run(&scenario, Policy::Stored, SEED + 1).meets_targets(), "{}", scenario.name);
    }
}
