//! Checks of the machine, read from /proc and /sys.

use std::collections::BTreeSet;
use std::path::Path;

use super::Finding;

const KERNEL_MIN: (u32, u32) = (5, 13);
/// Any other clock source needs a system call or a slow device.
const FAST_CLOCKS: [&str; 6] = [
    "tsc",
    "kvm-clock",
    "arch_sys_counter",
    "hyperv_clocksource_tsc_page",
    "riscv_clocksource",
    "timebase",
];
/// Fewer interrupts than this are too few to show how they are distributed.
const INTERRUPTS_MIN: u64 = 100_000;
const BUSIEST_PERCENT_MAX: u64 = 90;

/// The root of the filesystem, which tests replace.
pub(super) struct Host<'a>(pub(super) &'a Path);

impl Host<'_> {
    pub(super) fn read(&self, file: &str) -> Option<String> {
        let bytes = std::fs::read(self.0.join(file)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    pub(super) fn kernel(&self) -> Finding {
        let Some(release) = self.read("proc/sys/kernel/osrelease") else {
            return Finding::skipped("/proc is not mounted");
        };
        let mut numbers = release.split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next().and_then(|it| it.parse().ok()).unwrap_or(0);
        // Only a warning: a vendor's older kernel may have backports, which the io_uring check
        // tests.
        Finding::ok(format!("Linux {release}")).warn_unless(
            (next(), next()) >= KERNEL_MIN,
            "Use Linux 5.13 or later, for io_uring",
        )
    }

    pub(super) fn governor(&self, cpus: &[usize]) -> Finding {
        let file = |cpu| format!("sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor");
        let governors = BTreeSet::from_iter(cpus.iter().filter_map(|cpu| self.read(&file(cpu))));
        if governors.is_empty() {
            return Finding::skipped("the kernel does not set the frequency here");
        }
        let is_fast = governors.iter().all(|it| it == "performance");
        let fix = "Run `cpupower frequency-set -g performance`: a slowed core answers late";
        Finding::ok(Vec::from_iter(governors).join(", ")).warn_unless(is_fast, fix)
    }

    pub(super) fn irqs(&self, cpus_allowed: usize) -> Finding {
        let table = self.read("proc/interrupts").unwrap_or_default();
        let mut lines = table.lines().map(str::split_whitespace);
        let mut counts = Vec::from_iter(lines.next().into_iter().flatten().map(|cpu| (0_u64, cpu)));
        for mut words in lines {
            // Devices have numbers. The kernel's own interrupts have names.
            if words
                .next()
                .is_some_and(|it| it.starts_with(char::is_numeric))
            {
                for ((total, _), word) in counts.iter_mut().zip(words) {
                    *total = total.saturating_add(word.parse().unwrap_or(0));
                }
            }
        }
        let total = (counts.iter().map(|it| it.0)).fold(0, u64::saturating_add);
        let Some((most, cpu)) = counts.iter().max().filter(|_| total >= INTERRUPTS_MIN) else {
            return Finding::skipped("too few device interrupts to tell where they land");
        };
        let percent = (100.0 * *most as f64 / total as f64) as u64;
        // An operator who keeps the broker off some CPUs may have sent the interrupts there.
        let is_fine =
            percent <= BUSIEST_PERCENT_MAX || counts.len() == 1 || cpus_allowed < counts.len();
        let fix = "Spread them with irqbalance or /proc/irq/*/smp_affinity_list, or leave that \
                    CPU out of --cpus: its shard is slower than the others";
        Finding::ok(format!("{cpu} takes {percent}% of device interrupts"))
            .warn_unless(is_fine, fix)
    }

    pub(super) fn huge_pages(&self) -> Finding {
        const FILE: &str = "sys/kernel/mm/transparent_hugepage/enabled";
        let choices = self.read(FILE).unwrap_or_default();
        match choices.split(['[', ']']).nth(1) {
            None => Finding::skipped("the kernel has no transparent huge pages"),
            Some(mode) => Finding::ok(format!("transparent huge pages: {mode}"))
                .warn_unless(mode != "never", format!("Run `echo madvise > /{FILE}`")),
        }
    }

    pub(super) fn clock_source(&self) -> Finding {
        const DIR: &str = "sys/devices/system/clocksource/clocksource0";
        let Some(current) = self.read(&format!("{DIR}/current_clocksource")) else {
            return Finding::skipped("the kernel does not report it");
        };
        let available = self.read(&format!("{DIR}/available_clocksource"));
        let available = available.unwrap_or_default();
        let fix = match available.split(' ').find(|it| FAST_CLOCKS.contains(it)) {
            Some(fast) => format!("Run `echo {fast} > /{DIR}/current_clocksource`"),
            None => "Look in `dmesg` for why the kernel distrusts the CPU's counter".to_owned(),
        };
        Finding::ok(&*current).warn_unless(FAST_CLOCKS.contains(&&*current), fix)
    }

    /// The type of the filesystem that holds `path`, which is canonical.
    pub(super) fn filesystem(&self, path: &Path) -> Option<String> {
        let mounts = self.read("proc/self/mounts")?;
        let holding = mounts.lines().filter_map(|line| {
            let mut fields = line.split(' ').skip(1);
            let point = fields.next()?.replace("\\040", " ");
            (path.starts_with(&point)).then_some((point.len(), fields.next()?))
        });
        // Of two mounts in one place, the later hides the earlier.
        Some(holding.max_by_key(|(depth, _)| *depth)?.1.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Level;

    fn with<T>(files: &[(&str, &str)], check: impl Fn(&Host<'_>) -> T) -> T {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        check(&Host(root.path()))
    }

    fn findings(host: &Host<'_>) -> [Finding; 5] {
        [
            host.kernel(),
            host.governor(&[0, 1]),
            host.irqs(2),
            host.huge_pages(),
            host.clock_source(),
        ]
    }

    #[test]
    fn a_poor_machine_gets_fixes_a_good_one_none_and_missing_files_are_skipped() {
        let files = [
            "proc/sys/kernel/osrelease",
            "sys/devices/system/cpu/cpu1/cpufreq/scaling_governor",
            "proc/interrupts",
            "sys/kernel/mm/transparent_hugepage/enabled",
            "sys/devices/system/clocksource/clocksource0/current_clocksource",
        ];
        let poor = [
            "5.4.0-42-generic\n",
            "powersave\n",
            "  CPU0 CPU1\n 24: 900000 10 PCI-MSI nvme0q0\nLOC: 5 9000000 Local timer\n",
            "always madvise [never]\n",
            "hpet\n",
        ];
        let good = [
            "6.1.0\n",
            "performance\n",
            "  CPU0 CPU1\n 24: 900000 0 PCI-MSI nvme0q0\n 25: 0 700000 PCI-MSI nvme0q1\n",
            "always [madvise] never\n",
            "tsc\n",
        ];
        for (texts, level) in [
            (&poor[..], Level::Warning),
            (&good[..], Level::Ok),
            (&[][..], Level::Skipped),
        ] {
            let files = Vec::from_iter(files.into_iter().zip(texts.iter().copied()));
            for finding in with(&files, findings) {
                let expected = (level, level == Level::Warning);
                assert_eq!(
                    (finding.level, finding.fix.is_some()),
                    expected,
                    "{finding:?}"
                );
            }
        }
    }

    #[test]
    fn the_deepest_and_latest_mount_holds_a_path() {
        let mounts = "a / ext4 rw\nb /my\\040disk xfs rw\nc /my\\040disk nfs rw\nd /my tmpfs rw\n";
        let of = |path| {
            with(&[("proc/self/mounts", mounts)], |it| {
                it.filesystem(Path::new(path))
            })
        };
        assert_eq!(of("/my disk/data").as_deref(), Some("nfs"));
        assert_eq!(of("/mystery").as_deref(), Some("ext4"));
    }
}
