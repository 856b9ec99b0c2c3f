//! A file of numbered records, read one at a time so that text need not stay in memory.
//!
//! The records come first, then where each of them ends, then their number. Those last two are
//! little-endian `u64`s.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

const U64_BYTES: usize = size_of::<u64>();
const WRITE_BUFFER_BYTES: usize = 1 << 20;

pub struct RecordWriter<T> {
    file: BufWriter<File>,
    ends: Vec<u64>,
    record_type: PhantomData<T>,
}

impl<T: Serialize> RecordWriter<T> {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: BufWriter::with_capacity(WRITE_BUFFER_BYTES, File::create(path)?),
            ends: Vec::new(),
            record_type: PhantomData,
        })
    }

    pub fn count(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn push(&mut self, record: &T) -> io::Result<()> {
        let bytes = postcard::to_stdvec(record).map_err(io::Error::other)?;
        let start = self.ends.last().copied().unwrap_or(0);
        self.ends.push(start + bytes.len() as u64);
        self.file.write_all(&bytes)
    }

    pub fn finish(mut self) -> io::Result<()> {
        for end in &self.ends {
            self.file.write_all(&end.to_le_bytes())?;
        }
        let count = self.ends.len() as u64;
        self.file.write_all(&count.to_le_bytes())?;
        self.file.flush()
    }
}

pub struct RecordReader<T> {
    file: File,
    ends: Vec<u64>,
    record_type: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> RecordReader<T> {
    /// The file must have passed its checksum.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let table_end = file.metadata()?.len() - U64_BYTES as u64;
        let mut count = [0; U64_BYTES];
        file.read_exact_at(&mut count, table_end)?;

        let mut table = vec![0; U64_BYTES * u64::from_le_bytes(count) as usize];
        let table_start = table_end - table.len() as u64;
        file.read_exact_at(&mut table, table_start)?;
        let (ends, _) = table.as_chunks();
        Ok(Self {
            file,
            ends: ends.iter().copied().map(u64::from_le_bytes).collect(),
            record_type: PhantomData,
        })
    }

    pub fn get(&self, number: u32) -> io::Result<T> {
        let index = number as usize;
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        let mut bytes = vec![0; (self.ends[index] - start) as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }
}
