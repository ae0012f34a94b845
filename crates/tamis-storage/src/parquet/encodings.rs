//! The few parts of a Parquet page that [`super::gather`] decodes by itself.
//!
//! Each function gives `None` if the bytes end early or make no sense.

pub(super) const PLAIN: i64 = 0;
pub(super) const DELTA_BINARY_PACKED: i64 = 5;
pub(super) const RLE_DICTIONARY: i64 = 8;

/// The header of a dictionary page, or of a data page of version 1.
pub(super) struct Header {
    pub unpacked_bytes: usize,
    pub values: usize,
    pub encoding: i64,
}

impl Header {
    /// Both kinds are Thrift structs of three integers and a struct, which holds only integers and
    /// a flag. Leaves `bytes` at the page's body.
    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        const STOP: u8 = 0;
        const FLAGS: [u8; 2] = [1, 2];
        const I32: u8 = 5;
        const STRUCT: u8 = 12;
        let mut integers = [0; 7];
        let mut count = 0;
        let mut depth = 1;
        while depth > 0 {
            match bytes.split_off_first()? & 0xf {
                STOP => depth -= 1,
                STRUCT => depth += 1,
                I32 => {
                    *integers.get_mut(count)? = signed(bytes)?;
                    count += 1;
                }
                other if FLAGS.contains(&other) => {}
                _ => return None,
            }
        }
        let [_kind, unpacked_bytes, _packed_bytes, values, encoding, ..] = integers;
        Some(Self {
            unpacked_bytes: unpacked_bytes.try_into().ok()?,
            values: values.try_into().ok()?,
            encoding,
        })
    }
}

fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn signed(bytes: &mut &[u8]) -> Option<i64> {
    unsigned(bytes).map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

/// Bytes that have their length before them.
#[inline]
pub(super) fn with_length<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let wide;
    (wide, *bytes) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some(wide)
}

/// Number `at` among those of `width` bits that are packed in `bytes`. What follows them is zeros.
#[inline]
fn unpack(bytes: &[u8], width: usize, position: usize) -> u64 {
    let from = position * width / 8;
    let shift = position * width % 8;
    let rest = bytes.get(from..).unwrap_or_default();
    match rest.first_chunk() {
        Some(word) if width <= 56 => (u64::from_le_bytes(*word) >> shift) & ((1 << width) - 1),
        _ => {
            let word = rest.iter().take(9).rfold(0, |word, byte| word << 8 | u128::from(*byte));
            ((word >> shift) & ((1 << width) - 1)) as u64
        }
    }
}

/// Gives `each` the numbers at `places`, which ascend, among repeated and packed runs.
pub(super) fn pick_from_runs(
    mut bytes: &[u8],
    width: usize,
    mut places: &[u32],
    mut each: impl FnMut(u32),
) -> Option<()> {
    let mut first = 0;
    while !places.is_empty() {
        let header = u32::try_from(unsigned(&mut bytes).filter(|_| width <= 32)?).ok()? as usize;
        let is_packed = header & 1 == 1;
        let size = header >> 1;
        let (count, length) =
            if is_packed { (8 * size, width * size) } else { (size, width.div_ceil(8)) };
        let wide;
        (wide, places) = places
            .split_at(places.partition_point(|&position| (position as usize) < first + count));
        for &position in wide {
            each(unpack(bytes, width, if is_packed { position as usize - first } else { 0 }) as u32);
        }
        bytes = bytes.get(length..)?;
        first += count;
    }
    Some(())
}

/// Whether the runs of one bit begin with `count` ones. A page with no NULL has such levels.
pub(super) fn is_run_of_ones(mut bytes: &[u8], count: usize) -> bool {
    unsigned(&mut bytes) == Some(2 * count as u64) && bytes.first() == Some(&1)
}

/// Adds the first `count` values to `values`. Those of 32 bits are right in their low half.
pub(super) fn add_deltas(mut bytes: &[u8], count: usize, values: &mut Vec<i64>) -> Option<()> {
    let mut size = || usize::try_from(unsigned(&mut bytes)?).ok();
    let in_block = size()?;
    let miniblocks = size()?;
    let total = size()?;
    let in_miniblock =
        in_block.checked_div(miniblocks).filter(|count| (1..=1 << 16).contains(count))?;
    let mut last = signed(&mut bytes).filter(|_| count <= total)?;
    let end = values.len() + count;
    values.extend((count > 0).then_some(last));
    while values.len() < end {
        let least = signed(&mut bytes)?;
        for &width in bytes.split_off(..miniblocks)? {
            let width = usize::from(width);
            let wanted = in_miniblock.min(end - values.len());
            if wanted == 0 {
                break;
            }
            let rest = bytes.get(in_miniblock * width / 8..).filter(|_| width <= 64)?;
            values.extend((0..wanted).map(|position| {
                last =
                    last.wrapping_add(least).wrapping_add_unsigned(unpack(bytes, width, position));
                last
            }));
            bytes = rest;
        }
    }
    Some(())
}
