//! What one disk, or one operator error, can do to a node's data. A seed has one of them at most.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::exemptions::{Exemption, exempt};
use super::history::History;
use super::machine::{Machine, State};
use super::{NODE_TIMEOUT, World};
use crate::io::sim::{DiskCopy, SimHost};
use crate::io::{BLOCK, now, sleep};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DiskFault {
    Wipe,
    /// The node starts on an empty directory, and later has its own again.
    Unmount,
    FlipInSegment,
    FlipInLastWrite,
    MissingFile,
    OldFile,
    OldDirectory,
    /// A copy of every directory runs beside the cluster, at other addresses.
    CopyOfCluster,
}

pub(super) const DISK_FAULTS: [DiskFault; 8] = [
    DiskFault::Wipe,
    DiskFault::Unmount,
    DiskFault::FlipInSegment,
    DiskFault::FlipInLastWrite,
    DiskFault::MissingFile,
    DiskFault::OldFile,
    DiskFault::OldDirectory,
    DiskFault::CopyOfCluster,
];

struct FaultContext<'a> {
    world: &'a Rc<World>,
    victim: &'a Rc<Machine>,
    holds_only_copy: bool,
}

pub(super) async fn inject(world: &Rc<World>, victim: &Rc<Machine>, mut disk_fault: DiskFault) {
    let image = world.image();
    let is_only_copy = |it: &Rc<History>| image.partition(it.id).unwrap().replicas == [victim.id];
    let holds_only_copy = world.histories.borrow().iter().any(is_only_copy);
    let context = FaultContext {
        world,
        victim,
        holds_only_copy,
    };
    // With no other copy, these cannot be noticed, or cannot be made good.
    if holds_only_copy
        && [DiskFault::FlipInSegment, DiskFault::FlipInLastWrite].contains(&disk_fault)
    {
        exempt(Exemption::SoleReplicaSpared);
        disk_fault = DiskFault::Unmount;
    }
    tracing::info!(?disk_fault, node = victim.id.0, "injecting a disk fault");
    match disk_fault {
        DiskFault::Wipe => context.crash_and_edit(|disk| disk.0.clear()),
        DiskFault::Unmount => context.unmount().await,
        DiskFault::FlipInSegment => context.crash_and_edit(|disk| context.flip_in_segment(disk)),
        DiskFault::FlipInLastWrite => context.flip_in_last_write().await,
        DiskFault::MissingFile => context.crash_and_edit(|disk| {
            let path = context.any_path(disk);
            match disk.0.get_mut(&path) {
                Some(Some(bytes)) if world.one_in(2) => bytes.clear(),
                _ => disk.take_from(&DiskCopy::default(), &path),
            }
        }),
        DiskFault::OldFile => {
            let old = context.copy_and_continue(false).await;
            context.crash_and_edit(|disk| disk.take_from(&old, &context.any_path(disk)));
        }
        DiskFault::OldDirectory => context.restore_directory().await,
        DiskFault::CopyOfCluster => context.run_copy_of_cluster().await,
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it == extension)
}

impl FaultContext<'_> {
    fn others(&self) -> impl Iterator<Item = &Rc<Machine>> {
        (self.world.machines.iter()).filter(|it| it.id != self.victim.id)
    }

    fn spares_sole_replica(&self) -> bool {
        if self.holds_only_copy {
            exempt(Exemption::SoleReplicaSpared);
        }
        self.holds_only_copy
    }

    /// Half of the time the other nodes crash too, so that no process is left that remembers the
    /// lost state.
    fn crash_and_edit(&self, edit: impl FnOnce(&mut DiskCopy)) {
        if self.world.one_in(2) {
            self.others()
                .for_each(|it| self.world.end(it, SimHost::kill));
        }
        self.world.end(self.victim, SimHost::kill);
        self.edit(edit);
    }

    fn edit(&self, edit: impl FnOnce(&mut DiskCopy)) {
        let mut disk = self.victim.host.copy_disk();
        edit(&mut disk);
        self.victim.host.restore_disk(&disk);
        self.victim.has_disk_fault.set(true);
        self.world.note_fault(self.victim, true);
    }

    /// The few files that every log depends on are as likely as all the others.
    fn any_path(&self, disk: &DiskCopy) -> PathBuf {
        let is_shared = |it: &&PathBuf| {
            it.starts_with("/journal")
                || (it.components().count() == 2 && !it.to_string_lossy().contains('-'))
        };
        let wants_shared = self.world.one_in(2) || self.spares_sole_replica();
        let paths = Vec::from_iter(disk.0.keys().filter(|it| is_shared(it) || !wants_shared));
        let path = paths.get(self.world.pick(0..paths.len().max(1)));
        tracing::info!(?path, "damaging a file");
        path.map_or("/none".into(), |it| (*it).clone())
    }

    fn flip(&self, byte: &mut u8) {
        *byte ^= 1 << self.world.pick(0..8);
    }

    fn flip_in_segment(&self, disk: &mut DiskCopy) {
        let segments = disk
            .0
            .iter_mut()
            .filter(|(path, _)| has_extension(path, "log"));
        let mut segments = Vec::from_iter(segments.filter_map(|(_, it)| it.as_mut()));
        let at = self.world.pick(0..segments.len().max(1));
        if let Some(bytes) = segments.get_mut(at)
            && let Some(last) = bytes.iter().rposition(|byte| *byte != 0)
        {
            self.flip(&mut bytes[self.world.pick(0..last + 1)]);
        }
    }

    /// Recovery cannot tell this from an unacknowledged write that the crash tore.
    async fn flip_in_last_write(&self) {
        let (world, deadline) = (self.world, now() + NODE_TIMEOUT);
        let committed = || {
            world
                .histories
                .borrow()
                .iter()
                .map(|it| it.end())
                .sum::<i64>()
        };
        let before = committed();
        while committed() == before && now() < deadline {
            sleep(NODE_TIMEOUT / 400).await;
        }
        self.crash_and_edit(|disk| {
            let journals = disk
                .0
                .iter_mut()
                .filter(|(path, _)| has_extension(path, "journal"));
            for bytes in journals
                .filter_map(|(_, it)| it.as_mut())
                .filter(|it| it.len() > BLOCK)
            {
                // A write's header has the nonce of the file's, and then its sequence number.
                let (header, ring) = bytes.split_at_mut(BLOCK);
                let writes = ring
                    .chunks_exact_mut(BLOCK)
                    .filter(|it| it[8..16] == header[10..18]);
                if let Some(last) = writes.max_by(|a, b| a[16..24].cmp(&b[16..24])) {
                    self.flip(&mut last[32]);
                }
            }
        });
    }

    async fn unmount(&self) {
        let (world, victim) = (self.world, self.victim);
        world.end(victim, SimHost::kill);
        let volume = victim.host.copy_disk();
        self.edit(|disk| disk.0.clear());
        victim.start(world);
        sleep(NODE_TIMEOUT + world.some_time(8 * NODE_TIMEOUT)).await;
        // What the node has acknowledged meanwhile is lost with the empty directory.
        world.end(victim, SimHost::kill);
        self.edit(|disk| *disk = volume);
    }

    /// Copies the directory while the node runs, after a crash or after a clean stop, and lets the
    /// node continue.
    async fn copy_and_continue(&self, is_restored_whole: bool) -> DiskCopy {
        let (world, victim) = (self.world, self.victim);
        let how = match world.pick(0..3) {
            // A journal that is rolled back only slightly looks valid.
            2 if !is_restored_whole && self.spares_sole_replica() => 1,
            how => how,
        };
        if how == 0 {
            victim.ask_to_stop();
            while victim.state.get() == State::Stopping {
                sleep(NODE_TIMEOUT / 400).await;
            }
        }
        if how < 2 {
            world.end(victim, SimHost::kill);
        }
        let copy = victim.host.copy_disk();
        victim.start(world);
        if world.one_in(2) {
            world.end(self.others().nth(world.pick(0..2)).unwrap(), SimHost::kill);
        }
        sleep(NODE_TIMEOUT.mul_f64(world.pick(0..3) as f64) + world.some_time(2 * NODE_TIMEOUT))
            .await;
        copy
    }

    async fn restore_directory(&self) {
        let (world, victim) = (self.world, self.victim);
        let old = self.copy_and_continue(true).await;
        world.end(victim, SimHost::kill);
        // Long enough for its last acknowledgements to take effect.
        sleep(NODE_TIMEOUT / 16).await;
        let is_current =
            |it: &Rc<Machine>| it.image().map(|it| it.version) == Some(world.image().version);
        let is_calm = world.host.network().is_healthy() && self.others().all(is_current);
        self.crash_and_edit(|disk| *disk = old);
        let is_copied_by_file = world.one_in(2) || self.spares_sole_replica();
        if is_copied_by_file {
            victim.host.renew_file_ids();
        }
        if is_calm || is_copied_by_file {
            return;
        }
        exempt(Exemption::RolledBackWithAllVoters);
        world.heal_network();
        world
            .machines
            .iter()
            .for_each(|it| world.end(it, SimHost::kill));
        let mut machines = world.machines.clone();
        machines.sort_by_cached_key(|_| world.pick(0..100));
        for machine in machines {
            machine.host.delay_create_dir(Default::default());
            machine.start(world);
            sleep(NODE_TIMEOUT.mul_f64(world.pick(0..2) as f64 * 0.6)).await;
        }
        let has_quorum = async || world.machines.iter().any(|it| it.is_serving());
        world.until("the restored cluster serves", has_quorum).await;
    }

    async fn run_copy_of_cluster(&self) {
        let world = self.world;
        let copy = |original: &Rc<Machine>| {
            let copy = Machine::new(&world.host, "copy", original.id);
            copy.host.restore_disk(&original.host.copy_disk());
            copy
        };
        world
            .copies
            .replace(world.machines.iter().map(copy).collect());
        sleep(world.some_time(4 * NODE_TIMEOUT)).await;
        // Then the copies do not find their originals running, and start.
        let are_hidden = world.one_in(2);
        if are_hidden {
            world
                .machines
                .iter()
                .for_each(|it| world.end(it, SimHost::kill));
        }
        world.copies.borrow().iter().for_each(|it| it.start(world));
        sleep(world.some_time(4 * NODE_TIMEOUT)).await;
        world.machines.iter().for_each(|it| it.start(world));
        sleep(2 * NODE_TIMEOUT + world.some_time(4 * NODE_TIMEOUT)).await;
        world
            .copies
            .take()
            .iter()
            .for_each(|it| it.end(SimHost::kill));
    }
}
