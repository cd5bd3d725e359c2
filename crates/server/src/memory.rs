//! How much memory this process may have, from which the bounds on connections and requests follow.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The least of the machine's memory, the limits of the process, and those of its control group and the groups above.
pub(crate) fn limit_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    let own = [Resource::Data, Resource::As].into_iter().filter_map(|resource| getrlimit(resource).current);
    let files = limit_files(&std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default());
    let groups = files.into_iter().filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    own.chain(groups).fold(machine.totalram as u64 * u64::from(machine.mem_unit), u64::min)
}

/// Given the lines of `/proc/self/cgroup`, for either version of control groups.
fn limit_files(memberships: &str) -> Vec<String> {
    let mut files = Vec::new();
    for line in memberships.lines() {
        let (mount, group, name) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("", group, "memory.max"),
            [_, "memory", group] => ("/memory", group, "memory.limit_in_bytes"),
            _ => continue,
        };
        files
            .extend(Path::new(group).ancestors().map(|at| format!("/sys/fs/cgroup{mount}{}", at.join(name).display())));
    }
    files
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_group_is_held_to_the_limits_of_those_above_it() {
        let found = super::limit_files("5:cpu:/a\n4:memory:/\n0::/system.slice/vinelog.service\n");
        let expected = [
            "memory/memory.limit_in_bytes",
            "system.slice/vinelog.service/memory.max",
            "system.slice/memory.max",
            "memory.max",
        ];
        assert_eq!(found, expected.map(|file| format!("/sys/fs/cgroup/{file}")));
    }
}
