//! A system call on a file, which either driver can make.

use std::os::fd::RawFd;

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

#[derive(Clone, Copy)]
pub(in crate::io) enum Call {
    Read {
        fd: RawFd,
        position: u64,
        buffer: *mut u8,
        len: u32,
    },
    /// With `durable`, this write survives a power cut.
    Write {
        fd: RawFd,
        position: u64,
        iovecs: *const libc::iovec,
        count: u32,
        durable: bool,
    },
    Sync {
        fd: RawFd,
    },
    Allocate {
        fd: RawFd,
        position: u64,
        len: u64,
    },
}

// SAFETY: the pointers only go to the kernel, and `driver::run` keeps their memory alive and unused
// until the call has finished.
unsafe impl Send for Call {}

fn write_flags(durable: bool) -> i32 {
    if durable { libc::RWF_DSYNC } else { 0 }
}

impl Call {
    pub(super) fn entry(self) -> squeue::Entry {
        match self {
            Self::Read {
                fd,
                position,
                buffer,
                len,
            } => opcode::Read::new(Fd(fd), buffer, len)
                .offset(position)
                .build(),
            Self::Write {
                fd,
                position,
                iovecs,
                count,
                durable,
            } => {
                let write = opcode::Writev::new(Fd(fd), iovecs, count).offset(position);
                write.rw_flags(write_flags(durable)).build()
            }
            Self::Sync { fd } => opcode::Fsync::new(Fd(fd))
                .flags(FsyncFlags::DATASYNC)
                .build(),
            Self::Allocate { fd, position, len } => {
                opcode::Fallocate::new(Fd(fd), len).offset(position).build()
            }
        }
    }

    /// Blocks, and returns what the ring would: a count, or a negated error number.
    ///
    /// # Safety
    /// The call's memory and descriptor must be valid.
    pub(super) unsafe fn make(self) -> i32 {
        // SAFETY: the caller's promise.
        let result = unsafe {
            match self {
                Self::Read {
                    fd,
                    position,
                    buffer,
                    len,
                } => libc::pread(fd, buffer.cast(), len as usize, position as i64) as i32,
                Self::Write {
                    fd,
                    position,
                    iovecs,
                    count,
                    durable,
                } => {
                    let flags = write_flags(durable);
                    libc::pwritev2(fd, iovecs, count as i32, position as i64, flags) as i32
                }
                Self::Sync { fd } => libc::fdatasync(fd),
                Self::Allocate { fd, position, len } => {
                    libc::fallocate(fd, 0, position as i64, len as i64)
                }
            }
        };
        match result {
            0.. => result,
            _ => -std::io::Error::last_os_error()
                .raw_os_error()
                .unwrap_or(libc::EIO),
        }
    }
}
