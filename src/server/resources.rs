//! Decides the I/O driver, CPUs, memory and descriptors that the broker will use, and checks that it may.

use super::ServeError;
use crate::config::{Driver, Settings};
use crate::io::system;
use crate::shard::{SHARD_BYTES_MIN, descriptors_min};

/// Without `--memory`: a quarter of the machine's, but no more than this for each shard.
const DEFAULT_SHARD_BYTES_MAX: usize = 1 << 30;

pub(super) struct Resources {
    pub(super) driver: Driver,
    /// The CPU that each shard is pinned to, if any.
    pub(super) shard_cpus: Vec<Option<usize>>,
    pub(super) memory_bytes: usize,
    pub(super) descriptors: usize,
}

impl Resources {
    pub(super) fn claim(settings: &Settings) -> Result<Self, ServeError> {
        let allowed = system::allowed_cpus().map_err(ServeError::shard)?;
        if let Some(&cpu) = settings
            .cpus
            .iter()
            .flatten()
            .find(|cpu| !allowed.contains(cpu))
        {
            return Err(ServeError::Cpu { cpu, allowed });
        }
        // This counts a control group's CPU quota as well as the affinity.
        let usable = || std::thread::available_parallelism().map_or(1, usize::from);
        let shards = settings
            .shards
            .or(settings.cpus.as_ref().map(Vec::len))
            .unwrap_or_else(usable);
        let shard_cpus = shard_cpus(settings.cpus.as_deref(), (&allowed, usable()), shards);

        let need = shards * SHARD_BYTES_MIN;
        let default = || (system::memory_bytes() / 4).clamp(need, shards * DEFAULT_SHARD_BYTES_MAX);
        let memory_bytes = settings.memory.unwrap_or_else(default);
        if memory_bytes < need {
            return Err(ServeError::Memory {
                have_mib: memory_bytes >> 20,
                need_mib: need >> 20,
                shards,
            });
        }

        let descriptors = usize::try_from(system::raise_open_files_limit())
            .unwrap_or(usize::MAX)
            .min(1 << 30);
        let need = descriptors_min(shards);
        if descriptors < need {
            return Err(ServeError::Descriptors {
                have: descriptors,
                need,
            });
        }
        Ok(Self {
            driver: choose_driver(settings.io_driver, shards)?,
            shard_cpus,
            memory_bytes,
            descriptors,
        })
    }
}

/// Without `--cpus`, shards are pinned only if they can use all the allowed CPUs, one each. Else the
/// CPUs are shared, and every broker on the machine would pin to the same few.
fn shard_cpus(
    chosen: Option<&[usize]>,
    (allowed, usable): (&[usize], usize),
    shards: usize,
) -> Vec<Option<usize>> {
    let has_own_cpus = shards == allowed.len() && usable == allowed.len();
    match chosen.or(has_own_cpus.then_some(allowed)) {
        Some(cpus) => cpus
            .iter()
            .copied()
            .map(Some)
            .cycle()
            .take(shards)
            .collect(),
        None => vec![None; shards],
    }
}

fn choose_driver(chosen: Option<Driver>, shards: usize) -> Result<Driver, ServeError> {
    if chosen == Some(Driver::Epoll) {
        tracing::info!("the I/O driver is epoll, as io.driver says");
        return Ok(Driver::Epoll);
    }
    match system::prepare_io_uring(shards) {
        Ok(()) => {
            tracing::info!("the I/O driver is io_uring, which this system allows");
            Ok(Driver::IoUring)
        }
        Err(obstacle) if chosen.is_some() => Err(ServeError::NoUring(obstacle)),
        Err(obstacle) => {
            tracing::info!("the I/O driver is epoll, because {}", obstacle.cause);
            Ok(Driver::Epoll)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::shard_cpus;

    #[test]
    fn shards_are_pinned_only_to_cpus_that_are_theirs() {
        let allowed = &[2, 3, 6][..];
        assert_eq!(shard_cpus(None, (allowed, 3), 3), [2, 3, 6].map(Some));
        assert_eq!(
            shard_cpus(Some(&[3, 6]), (allowed, 1), 3),
            [3, 6, 3].map(Some)
        );
        for (quota, shards) in [(2, 2), (2, 3), (3, 2), (3, 4)] {
            assert_eq!(
                shard_cpus(None, (allowed, quota), shards),
                vec![None; shards]
            );
        }
    }
}
