//! Lists that stay in their encoded form, so that neither end needs room for the decoded values.

use core::fmt;
use core::marker::PhantomData;

use serde::{Deserialize, Serialize};

use crate::{Features, Fields};

/// A value does not fit the space for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLong;

/// Why bytes give no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// They are not the value that they should be.
    Malformed,
    /// The value has a field from a later release, and must not be read without it.
    Newer,
}

/// The value that these bytes hold, with none left over. Its fields are passed over.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    bare(Fields::split(bytes)?.1)
}

/// The same, with its fields.
pub fn decode_with_fields<'a, T: Deserialize<'a>>(
    bytes: &'a [u8],
) -> Result<(Fields, T), DecodeError> {
    let (fields, bytes) = Fields::split(bytes)?;
    Ok((fields, bare(bytes)?))
}

/// A value that has no fields before it and no bytes after it.
pub(crate) fn bare<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(DecodeError::Malformed),
    }
}

/// Encoded values of one type, end to end.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct List<'a, T> {
    #[serde(borrow)]
    bytes: &'a [u8],
    items: PhantomData<fn() -> T>,
}

impl<'a, T> List<'a, T> {
    /// The list that these bytes are said to be. They are checked as it is read.
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            items: PhantomData,
        }
    }
}

impl<T> Clone for List<'_, T> {
    fn clone(&self) -> Self {
        Self::new(self.bytes)
    }
}

impl<T> PartialEq for List<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl<T> fmt::Debug for List<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "List({} bytes)", self.bytes.len())
    }
}

impl<'a, T: Deserialize<'a>> List<'a, T> {
    /// The values in order, each with its fields. An error is the last item.
    pub fn with_fields(mut self) -> impl Iterator<Item = Result<(Fields, T), DecodeError>> {
        core::iter::from_fn(move || {
            let fields = self.take_fields()?;
            Some(fields.and_then(|fields| Ok((fields, self.take_value()?))))
        })
    }

    /// Shows them to `visit` where they were decoded, and ends with `unreadable` if one cannot be. A
    /// page can hold fifty large values, and on a board each move of one shows in the step.
    pub fn try_each<E>(
        mut self,
        unreadable: E,
        mut visit: impl FnMut(&Fields, &T) -> Result<(), E>,
    ) -> Result<(), E> {
        while !self.bytes.is_empty() {
            let mut fields = Fields::NONE;
            let Ok(bytes) = fields.read_all(self.bytes) else {
                return Err(unreadable);
            };
            match &postcard::take_from_bytes(bytes) {
                Ok((value, rest)) if rest.len() < bytes.len() => {
                    visit(&fields, value)?;
                    self.bytes = rest;
                }
                _ => return Err(unreadable),
            }
        }
        Ok(())
    }

    fn take_fields(&mut self) -> Option<Result<Fields, DecodeError>> {
        let bytes = core::mem::take(&mut self.bytes);
        (!bytes.is_empty()).then(|| {
            let (fields, rest) = Fields::split(bytes)?;
            self.bytes = rest;
            Ok(fields)
        })
    }

    fn take_value(&mut self) -> Result<T, DecodeError> {
        let bytes = core::mem::take(&mut self.bytes);
        match postcard::take_from_bytes(bytes) {
            Ok((value, rest)) if rest.len() < bytes.len() => {
                self.bytes = rest;
                Ok(value)
            }
            _ => Err(DecodeError::Malformed),
        }
    }
}

/// The values in order, without their fields. An error is the last item.
impl<'a, T: Deserialize<'a>> Iterator for List<'a, T> {
    type Item = Result<T, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.take_fields()?.and_then(|_| self.take_value()))
    }
}

/// A buffer that values are encoded into, end to end. A new one is all zeros.
#[derive(Clone, Debug)]
pub struct Pack<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Default for Pack<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> Pack<N> {
    /// An empty one.
    pub const fn new() -> Self {
        Self {
            bytes: [0; N],
            length: 0,
        }
    }

    /// Adds a value, whole or not at all.
    pub fn push(&mut self, value: &impl Serialize) -> Result<(), TooLong> {
        let free = self.bytes.get_mut(self.length..).ok_or(TooLong)?;
        self.length += postcard::to_slice(value, free).or(Err(TooLong))?.len();
        Ok(())
    }

    /// Adds a value with those of its fields that the reader knows, whole or not at all.
    pub fn push_with_fields(
        &mut self,
        value: &impl Serialize,
        fields: &Fields,
        reader: Features,
    ) -> Result<(), TooLong> {
        self.whole(|pack| {
            fields.write(reader, pack)?;
            pack.push(value)
        })
    }

    /// The same for a value that is already encoded.
    pub fn extend_with_fields(
        &mut self,
        pieces: &[&[u8]],
        fields: &Fields,
        reader: Features,
    ) -> Result<(), TooLong> {
        self.whole(|pack| {
            fields.write(reader, pack)?;
            pieces.iter().try_for_each(|piece| pack.extend(piece))
        })
    }

    /// Adds a value after one byte that gives its length. A failure may leave some of it behind.
    pub(crate) fn push_with_length(&mut self, value: &impl Serialize) -> Result<(), TooLong> {
        let place = self.length;
        self.extend(&[0])?;
        self.push(value)?;
        let length = u8::try_from(self.length - place - 1).or(Err(TooLong))?;
        *self.bytes.get_mut(place).ok_or(TooLong)? = length;
        Ok(())
    }

    fn whole(&mut self, add: impl FnOnce(&mut Self) -> Result<(), TooLong>) -> Result<(), TooLong> {
        let before = self.length;
        add(self).inspect_err(|_| self.length = before)
    }

    /// Adds bytes that are already encoded, all or none.
    pub fn extend(&mut self, bytes: &[u8]) -> Result<(), TooLong> {
        let end = self.length.saturating_add(bytes.len());
        let free = self.bytes.get_mut(self.length..end).ok_or(TooLong)?;
        free.copy_from_slice(bytes);
        self.length = end;
        Ok(())
    }

    /// Drops so many bytes from the front, if there are so many, and says whether there were.
    pub fn discard(&mut self, count: usize) -> bool {
        let (Some(bytes), true) = (self.bytes.get_mut(..self.length), count <= self.length) else {
            return false;
        };
        bytes.copy_within(count.., 0);
        self.length -= count;
        true
    }

    /// Drops everything.
    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Whether it holds nothing.
    pub const fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// How many more bytes fit.
    pub const fn room(&self) -> usize {
        N.saturating_sub(self.length)
    }

    /// What it holds.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    /// What it holds, as a list of the type that was pushed.
    pub fn list<T>(&self) -> List<'_, T> {
        List::new(self.bytes())
    }
}
