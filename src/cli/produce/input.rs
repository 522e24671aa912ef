//! The file or pipe that lines come from.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct Input {
    file: File,
    name: String,
    buffer: Vec<u8>,
    /// The size, if the input is a regular file.
    pub(super) size: Option<u64>,
    pub(super) bytes_read: u64,
}

fn unreadable(name: &str, error: &io::Error) -> io::Error {
    io::Error::other(format!("cannot read {name}: {error}"))
}

impl Input {
    /// Standard input for `None` or `-`.
    pub(super) fn open(path: Option<&Path>) -> io::Result<Self> {
        let (name, file) = match path.filter(|path| *path != "-") {
            Some(path) => (format!("{path:?}"), File::open(path)),
            // Bypass std's buffer, which `poll` cannot see.
            None => {
                let descriptor = io::stdin().as_fd().try_clone_to_owned();
                ("standard input".to_owned(), descriptor.map(File::from))
            }
        };
        let opened = file.and_then(|file| match file.metadata()? {
            details if details.is_dir() => Err(ErrorKind::IsADirectory.into()),
            details => Ok((file, details.is_file().then_some(details.len()))),
        });
        let (file, size) = opened.map_err(|error| unreadable(&name, &error))?;
        Ok(Self {
            file,
            name,
            buffer: vec![0; CHUNK_BYTES],
            size,
            bytes_read: 0,
        })
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// `None` if nothing arrives within `wait`, and empty at the end.
    pub(super) fn read(&mut self, wait: Duration) -> io::Result<Option<&[u8]>> {
        let wait = Timespec::try_from(wait).ok();
        let ready = poll(&mut [PollFd::new(&self.file, PollFlags::IN)], wait.as_ref());
        let read = ready
            .map_err(io::Error::from)
            .and_then(|ready| match ready {
                0 => Err(ErrorKind::WouldBlock.into()),
                _ => self.file.read(&mut self.buffer),
            });
        match read {
            Ok(len) => {
                self.bytes_read += len as u64;
                Ok(Some(&self.buffer[..len]))
            }
            Err(it) if matches!(it.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                Ok(None)
            }
            Err(error) => Err(unreadable(&self.name, &error)),
        }
    }
}
