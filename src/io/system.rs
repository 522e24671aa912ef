//! What the process is allowed: CPUs, memory, descriptors, io_uring and signals.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit,
};
use rustix::thread::{CpuSet, sched_getaffinity};

/// glommio refuses to start with less.
const MEMLOCK_BYTES_MIN: u64 = 512 << 10;
/// A shard's four rings, and the buffers that glommio registers.
const MEMLOCK_BYTES_PER_SHARD: u64 = 320 << 10;

/// The CPUs that this process may run on.
pub(crate) fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|cpu| allowed.is_set(*cpu))
        .collect())
}

/// The machine's memory, or the tightest limit of this process's control groups.
pub(crate) fn memory_bytes() -> usize {
    // SAFETY: `sysconf` only reads system constants.
    let (pages, page_bytes) = unsafe {
        (
            libc::sysconf(libc::_SC_PHYS_PAGES),
            libc::sysconf(libc::_SC_PAGESIZE),
        )
    };
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_memory_limits(&groups, Path::new("/sys/fs/cgroup"))
        .fold((pages * page_bytes) as usize, usize::min)
}

/// Above `memory.high` the kernel throttles a process, so that is a limit too.
fn cgroup_memory_limits(groups: &str, root: &Path) -> impl Iterator<Item = usize> {
    let files = groups.lines().flat_map(move |line| {
        let (controllers, group) =
            (line.split_once(':').and_then(|it| it.1.split_once(":/"))).unwrap_or_default();
        let (root, names): (_, &[_]) = match controllers {
            "" => (root.to_owned(), &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|it| it == "memory") => {
                (root.join("memory"), &["memory.limit_in_bytes"])
            }
            _ => (root.to_owned(), &[]),
        };
        let dirs = Path::new(group)
            .ancestors()
            .map(move |group| root.join(group));
        dirs.flat_map(move |dir| names.iter().map(move |name| dir.join(name)))
    });
    files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
}

fn raise_limit(resource: Resource) -> u64 {
    let Rlimit { maximum, .. } = getrlimit(resource);
    let _ = setrlimit(
        resource,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
    getrlimit(resource).current.unwrap_or(u64::MAX)
}

/// Raises the limit on descriptors as far as allowed, and returns it.
pub(crate) fn raise_open_files_limit() -> u64 {
    raise_limit(Resource::Nofile)
}

/// Why shards cannot run on io_uring.
#[derive(Debug)]
pub(crate) struct Obstacle {
    pub(crate) cause: String,
    pub(crate) fix: String,
}

/// Raises the limit on locked memory as far as allowed, and returns it in bytes.
pub(crate) fn raise_memlock_limit() -> u64 {
    raise_limit(Resource::Memlock)
}

/// Some kernels, such as 6.14, count rings as locked memory. They refuse one at a limit of zero.
pub(crate) fn memlock_bytes_needed(shards: usize) -> u64 {
    let limit = getrlimit(Resource::Memlock);
    let _ = setrlimit(
        Resource::Memlock,
        Rlimit {
            current: Some(0),
            ..limit
        },
    );
    let counts_rings =
        io_uring::IoUring::new(2).is_err_and(|it| it.kind() == io::ErrorKind::OutOfMemory);
    let _ = setrlimit(Resource::Memlock, limit);
    MEMLOCK_BYTES_MIN.max(u64::from(counts_rings) * shards as u64 * MEMLOCK_BYTES_PER_SHARD)
}

/// Checks that io_uring works. Call it before any thread starts: glommio's
/// set-up takes tens of milliseconds afterwards.
pub(crate) fn prepare_io_uring(shards: usize) -> Result<(), Obstacle> {
    let (have, need) = (raise_memlock_limit(), memlock_bytes_needed(shards));
    if have < need {
        let (have, need) = (have >> 10, need >> 10);
        return Err(Obstacle {
            cause: format!("the memlock limit is {have} KiB, and io_uring needs {need} KiB"),
            fix: "Raise it with `ulimit -l`, LimitMEMLOCK= under systemd, or --ulimit memlock under Docker".to_owned(),
        });
    }
    super::driver::probe_ring().map_err(|error| {
        let sysctl = std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled");
        let fix = match sysctl.is_ok_and(|it| it.trim() != "0") {
            true => "Run `sysctl -w kernel.io_uring_disabled=0`",
            false => {
                "Use Linux 5.13 or later and, in a container, a seccomp profile that allows \
                      io_uring_setup, io_uring_enter and io_uring_register"
            }
        };
        Obstacle {
            cause: format!("io_uring is not available: {error}"),
            fix: fix.to_owned(),
        }
    })?;
    glommio::early_init();
    Ok(())
}

pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    #[cfg(test)]
    if let Some(host) = super::sim::current() {
        return std::array::from_fn(|_| super::Host::random(&host) as u8);
    }
    const { assert!(N <= 256, "larger requests may come back short") };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })
    .expect("every kernel since 3.17 has getrandom");
    bytes
}

/// SIGTERM and SIGINT, taken by waiting rather than by a handler.
pub(crate) struct StopSignals(libc::sigset_t);

impl StopSignals {
    /// Blocks the signals in this thread, and so in every thread it starts.
    pub(crate) fn block() -> Self {
        // SAFETY: the set is initialised by `sigemptyset` before any other use.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&raw mut set);
            libc::sigaddset(&raw mut set, libc::SIGTERM);
            libc::sigaddset(&raw mut set, libc::SIGINT);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
            Self(set)
        }
    }

    /// True if a signal arrived within `limit`.
    pub(crate) fn wait(&self, limit: Duration) -> bool {
        let limit = libc::timespec {
            tv_sec: limit.as_secs() as _,
            tv_nsec: limit.subsec_nanos().into(),
        };
        // SAFETY: both pointers are to live values, and no signal details are asked for.
        unsafe { libc::sigtimedwait(&raw const self.0, std::ptr::null_mut(), &raw const limit) > 0 }
    }
}

/// Has the child get SIGTERM when the thread that starts it ends, however that happens.
pub(crate) fn stop_with_parent(command: &mut Command) {
    let ask = || Ok(set_parent_process_death_signal(Some(Signal::TERM))?);
    // SAFETY: it makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(ask) };
}

pub(crate) fn resident_bytes() -> Option<u64> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: u64 = sizes.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

pub(crate) fn thread_cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tightest_limit_of_either_kind_of_cgroup_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/memory.max", "900\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.high", "700\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/a:b/memory.limit_in_bytes", "500\n"),
        ] {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        let limit = |groups| super::cgroup_memory_limits(groups, root.path()).min();
        assert_eq!(limit("0::/pod/app\n"), Some(700));
        assert_eq!(limit("0::/pod/other\n"), Some(900));
        assert_eq!(
            limit("5:cpu,cpuacct:/pod\n4:memory:/a:b\n0::/\n"),
            Some(500)
        );
        assert_eq!(limit("5:cpu:/pod\n"), None);
    }
}
