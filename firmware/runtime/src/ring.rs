//! A bounded queue of log records. A record is kept whole, or dropped and counted.

use heapless::Deque;

pub struct Ring<const N: usize> {
    bytes: Deque<u8, N>,
    /// How many bytes at the back belong to the record that is being written.
    open: usize,
    overflowed: bool,
    dropped: u32,
}

impl<const N: usize> Ring<N> {
    pub const fn new() -> Self {
        Self {
            bytes: Deque::new(),
            open: 0,
            overflowed: false,
            dropped: 0,
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match self.bytes.push_back(byte) {
                Ok(()) => self.open += 1,
                Err(_) => self.overflowed = true,
            }
        }
    }

    pub fn end_record(&mut self) {
        if core::mem::take(&mut self.overflowed) {
            self.bytes.truncate(self.bytes.len() - self.open);
            self.dropped = self.dropped.saturating_add(1);
        }
        self.open = 0;
    }

    /// Must not be called while a record is open.
    pub fn read(&mut self, buffer: &mut [u8]) -> usize {
        let count = buffer.len().min(self.bytes.len());
        buffer[..count].fill_with(|| self.bytes.pop_front().unwrap_or(0));
        count
    }

    /// How many records were dropped, reported once there is room to say so.
    pub fn take_dropped(&mut self) -> u32 {
        if self.bytes.is_empty() {
            core::mem::take(&mut self.dropped)
        } else {
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_does_not_fit_is_dropped_whole_and_counted() {
        let mut ring = Ring::<8>::new();
        for record in ["abcd", "too long", "efg"] {
            ring.write(record.as_bytes());
            ring.end_record();
        }
        assert_eq!(ring.take_dropped(), 0);
        let mut buffer = [0; 16];
        let count = ring.read(&mut buffer);
        assert_eq!(&buffer[..count], b"abcdefg");
        assert_eq!((ring.take_dropped(), ring.take_dropped()), (1, 0));
    }
}
