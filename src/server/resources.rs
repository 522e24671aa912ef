//! Decides the CPUs, memory and descriptors that the broker will use, and checks that it may.

use super::ServeError;
use crate::config::Settings;
use crate::io::system::{self, MEMLOCK_BYTES_MIN};
use crate::shard::{SHARD_BYTES_MIN, descriptors_min};

/// Without `--memory`: a quarter of the machine's, but no more than this for each shard.
const DEFAULT_SHARD_BYTES_MAX: usize = 1 << 30;

pub(super) struct Resources {
    /// The CPU of each shard.
    pub(super) shard_cpus: Vec<usize>,
    pub(super) memory_bytes: usize,
    pub(super) descriptors: usize,
}

impl Resources {
    pub(super) fn claim(settings: &Settings) -> Result<Self, ServeError> {
        let memlock = system::raise_memlock_limit();
        if memlock < MEMLOCK_BYTES_MIN {
            return Err(ServeError::Memlock {
                have_kib: memlock >> 10,
                need_kib: MEMLOCK_BYTES_MIN >> 10,
            });
        }
        system::probe_io_uring().map_err(ServeError::NoUring)?;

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
        let cpus = settings.cpus.as_ref().unwrap_or(&allowed);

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
            shard_cpus: cpus.iter().copied().cycle().take(shards).collect(),
            memory_bytes,
            descriptors,
        })
    }
}
