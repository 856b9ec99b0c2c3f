//! A file of numbered records, read one at a time so that text need not stay in memory.
//!
//! The records come first, then where each of them ends, then their number.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct RecordWriter<T> {
    file: BufWriter<File>,
    ends: Vec<u64>,
    kind: PhantomData<T>,
}

impl<T: Serialize> RecordWriter<T> {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: BufWriter::with_capacity(1 << 20, File::create(path)?),
            ends: Vec::new(),
            kind: PhantomData,
        })
    }

    pub fn count(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn push(&mut self, record: &T) -> io::Result<()> {
        let bytes = postcard::to_stdvec(record).map_err(io::Error::other)?;
        self.ends
            .push(self.ends.last().unwrap_or(&0) + bytes.len() as u64);
        self.file.write_all(&bytes)
    }

    pub fn finish(mut self) -> io::Result<()> {
        for number in self.ends.iter().chain([&(self.ends.len() as u64)]) {
            self.file.write_all(&number.to_le_bytes())?;
        }
        self.file.flush()
    }
}

pub struct Records<T> {
    file: File,
    ends: Vec<u64>,
    kind: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Records<T> {
    /// The file must have passed its checksum.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (file, mut count) = (File::open(path)?, [0; 8]);
        let table_end = file.metadata()?.len() - 8;
        file.read_exact_at(&mut count, table_end)?;
        let mut table = vec![0; 8 * u64::from_le_bytes(count) as usize];
        let table_start = table_end - table.len() as u64;
        file.read_exact_at(&mut table, table_start)?;
        let ends = table
            .as_chunks()
            .0
            .iter()
            .map(|&end| u64::from_le_bytes(end))
            .collect();
        Ok(Self {
            file,
            ends,
            kind: PhantomData,
        })
    }

    pub fn get(&self, number: u32) -> io::Result<T> {
        let start = number
            .checked_sub(1)
            .map_or(0, |before| self.ends[before as usize]);
        let mut bytes = vec![0; (self.ends[number as usize] - start) as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }
}
