/// A set of an index's rows, laid out as FAISS reads a bitmap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RowSet {
    bits: Vec<u8>,
    len: usize,
}

impl RowSet {
    /// The set of `members` among `rows` rows.
    pub fn of(rows: usize, members: impl IntoIterator<Item = u32>) -> Self {
        let mut bits = vec![0; rows.div_ceil(8)];
        for row in members {
            bits[row as usize / 8] |= 1 << (row % 8);
        }
        Self::from_bits(bits)
    }

    fn from_bits(bits: Vec<u8>) -> Self {
        let len = bits.iter().map(|byte| byte.count_ones() as usize).sum();
        Self { bits, len }
    }

    /// The rows that are in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        let pairs = self.bits.iter().zip(&other.bits);
        Self::from_bits(pairs.map(|(a, b)| a & b).collect())
    }

    /// Whether `row` is a member.
    #[inline]
    pub fn contains(&self, row: u32) -> bool {
        self.bits
            .get(row as usize / 8)
            .is_some_and(|byte| byte >> (row % 8) & 1 == 1)
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no member.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The members, in order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let occupied = (0u32..).zip(&self.bits).filter(|(_, byte)| **byte != 0);
        occupied.flat_map(|(index, byte)| {
            (0..8)
                .filter(move |bit| byte >> bit & 1 == 1)
                .map(move |bit| index * 8 + bit)
        })
    }

    /// The bitmap, with row 0 in the lowest bit of the first byte.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bits
    }
}
