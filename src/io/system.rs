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
pub(crate) const MEMLOCK_BYTES_MIN: u64 = 512 << 10;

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
    let group = groups
        .lines()
        .find_map(|line| line.strip_prefix("0::/"))
        .unwrap_or("");
    let root = Path::new("/sys/fs/cgroup");
    (Path::new(group)
        .ancestors()
        .map(|group| root.join(group).join("memory.max")))
    .chain([root.join("memory/memory.limit_in_bytes")])
    .filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
    .fold((pages * page_bytes) as usize, usize::min)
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

/// Raises the limit on locked memory as far as allowed, and returns it in bytes.
pub(crate) fn raise_memlock_limit() -> u64 {
    raise_limit(Resource::Memlock)
}

/// Checks that io_uring works. Call it before any thread starts: glommio's
/// set-up takes tens of milliseconds afterwards.
pub(crate) fn probe_io_uring() -> io::Result<()> {
    if !io_uring::IoUring::new(2)?
        .params()
        .is_feature_skip_cqe_on_success()
    {
        return Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "the kernel is older than 5.17",
        ));
    }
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
    .expect("every kernel with io_uring has getrandom");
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
