//! A split-block Bloom filter: a key sets one bit in each word of one block, so that a probe
//! touches one cache line.

use arrow::buffer::BooleanBuffer;

/// The 256 bits that one key touches.
type Block = [u32; 8];

/// Gives about 1% false positives.
pub(super) const BITS_PER_KEY: u64 = 11;

/// A Bloom filter of 64-bit hashes.
pub(super) struct BloomFilter(Vec<Block>);

impl BloomFilter {
    pub fn with_bits(bits: u64) -> Self {
        Self(vec![[0; 8]; bits.div_ceil(256).clamp(1, u32::MAX.into()) as usize])
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let blocks = bytes.as_chunks::<4>().0.as_chunks::<8>().0;
        Self(blocks.iter().map(|block| block.map(u32::from_le_bytes)).collect())
    }

    pub fn insert(&mut self, hashes: &[u64]) {
        for &hash in hashes {
            let block = self.block(hash);
            for (word, bit) in self.0[block].iter_mut().zip(bits(hash)) {
                *word |= bit;
            }
        }
    }

    pub fn contains(&self, hashes: &[u64]) -> BooleanBuffer {
        BooleanBuffer::collect_bool(hashes.len(), |row| {
            let words = self.0[self.block(hashes[row])].iter();
            words.zip(bits(hashes[row])).fold(0, |missing, (word, bit)| missing | (!word & bit))
                == 0
        })
    }

    fn block(&self, hash: u64) -> usize {
        (((hash >> 32) * self.0.len() as u64) >> 32) as usize
    }
}

fn bits(hash: u64) -> Block {
    // The block number used the top of this hash, so stir it before taking eight more numbers.
    let stirred = (hash ^ (hash >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    std::array::from_fn(|word| 1 << ((stirred >> (59 - 5 * word)) & 31))
}

impl std::fmt::Debug for BloomFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Bloom({} blocks)", self.0.len())
    }
}
