//! The few parts of a Parquet page that Tamis decodes by itself.
//!
//! Each function gives `None` if the bytes make no sense. Only those for plain values always notice
//! that the bytes have ended early: packed numbers past the end read as zeros.

use std::ops::Range;

pub(super) const PLAIN: i64 = 0;
pub(super) const DELTA_BINARY_PACKED: i64 = 5;
pub(super) const RLE_DICTIONARY: i64 = 8;

/// The header of a dictionary page, or of a data page of version 1.
#[derive(Clone, Copy)]
pub(super) struct Header {
    /// After decompression.
    pub body_bytes: usize,
    pub stored_bytes: usize,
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
        let [_kind, body_bytes, stored_bytes, values, encoding, ..] = integers;
        Some(Self {
            body_bytes: body_bytes.try_into().ok()?,
            stored_bytes: stored_bytes.try_into().ok()?,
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

/// Fills `spans` with where each of the first `count` plain strings lies in `bytes`.
pub(super) fn locate_strings(
    bytes: &[u8],
    count: usize,
    spans: &mut Vec<Range<u32>>,
) -> Option<()> {
    spans.resize(count, 0..0);
    let mut end = 0;
    for span in spans {
        let start = end + 4;
        end = start + u32::from_le_bytes(*bytes.get(end..start)?.first_chunk()?) as usize;
        *span = start as u32..end as u32;
    }
    (end <= bytes.len()).then_some(())
}

/// Number `position` among those of `width` bits that are packed in `bytes`. What follows them is zeros.
#[inline]
fn unpack(bytes: &[u8], width: usize, position: usize) -> u64 {
    #[cold]
    fn by_bytes(bytes: &[u8], width: usize, bit: usize) -> u64 {
        let rest = bytes.get(bit / 8..).unwrap_or_default();
        let word = rest.iter().take(9).rfold(0, |word, byte| word << 8 | u128::from(*byte));
        ((word >> (bit % 8)) & ((1 << width) - 1)) as u64
    }
    let bit = position * width;
    match bytes.get(bit / 8..bit / 8 + 8).and_then(<[u8]>::first_chunk) {
        Some(word) if width <= 56 => (u64::from_le_bytes(*word) >> (bit % 8)) & ((1 << width) - 1),
        _ => by_bytes(bytes, width, bit),
    }
}

/// Fills `numbers` with those of `WIDTH` bits that are packed in `bytes`.
fn unpack_eights<const WIDTH: usize>(bytes: &[u8], numbers: &mut [[u32; 8]]) {
    let unpack_eight = |window: &[u8; 40]| {
        std::array::from_fn(|position| {
            let bit = position * WIDTH;
            let word = u64::from_le_bytes(std::array::from_fn(|byte| window[bit / 8 + byte]));
            ((word >> (bit % 8)) & ((1 << WIDTH) - 1)) as u32
        })
    };
    for (number, eight) in numbers.iter_mut().enumerate() {
        let rest = bytes.get(number * WIDTH..).unwrap_or_default();
        *eight = match rest.first_chunk() {
            Some(window) => unpack_eight(window),
            None => std::array::from_fn(|position| unpack(rest, WIDTH, position) as u32),
        };
    }
}

/// [`unpack_eights`] for a width of up to 32 bits. Knowing the width makes every shift a constant.
fn unpack_all(bytes: &[u8], width: usize, numbers: &mut [u32]) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => unpack_eights::<$width>(bytes, numbers.as_chunks_mut().0),)*
                _ => numbers.fill(0),
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
}

/// A stretch of numbers in Parquet's hybrid of repeats and packed bits.
struct Run<'a> {
    count: usize,
    /// If so, `count` is a multiple of eight. If not, the run is one number, repeated.
    is_packed: bool,
    /// From its first number to the end of the page.
    bytes: &'a [u8],
}

impl<'a> Run<'a> {
    /// Leaves `bytes` at the next.
    #[inline]
    fn read(bytes: &mut &'a [u8], width: usize) -> Option<Self> {
        let header = u32::try_from(unsigned(bytes).filter(|_| width <= 32)?).ok()? as usize;
        let (is_packed, size) = (header & 1 == 1, header >> 1);
        let (count, length) =
            if is_packed { (8 * size, width * size) } else { (size, width.div_ceil(8)) };
        let run = Self { count, is_packed, bytes };
        *bytes = bytes.get(length..)?;
        Some(run)
    }
}

/// Adds the numbers at `places`, which ascend, among the runs in `bytes`.
pub(super) fn pick_from_runs(
    mut bytes: &[u8],
    width: usize,
    mut places: &[u32],
    numbers: &mut Vec<u32>,
) -> Option<()> {
    let mut first = 0;
    while !places.is_empty() {
        let run = Run::read(&mut bytes, width)?;
        while let [place, later @ ..] = places
            && let position = *place as usize - first
            && position < run.count
        {
            numbers.push(unpack(run.bytes, width, if run.is_packed { position } else { 0 }) as u32);
            places = later;
        }
        first += run.count;
    }
    Some(())
}

/// Adds the first `count` numbers of the runs in `bytes`.
pub(super) fn decode_runs(
    mut bytes: &[u8],
    width: usize,
    count: usize,
    numbers: &mut Vec<u32>,
) -> Option<()> {
    let mut next = numbers.len();
    let end = next + count;
    // Numbers are written eight at a time, and the next run overwrites any that are too many.
    numbers.resize(end + 8, 0);
    while next < end {
        let run = Run::read(&mut bytes, width)?;
        let wanted = run.count.min(end - next);
        let room = &mut numbers[next..next + wanted.next_multiple_of(8)];
        if run.is_packed {
            unpack_all(run.bytes, width, room);
        } else {
            room.as_chunks_mut().0.fill([unpack(run.bytes, width, 0) as u32; 8]);
        }
        next += wanted;
    }
    numbers.truncate(end);
    Some(())
}

/// Whether the runs of one bit begin with `count` ones. A page with no NULL has such levels.
pub(super) fn is_run_of_ones(mut bytes: &[u8], count: usize) -> bool {
    unsigned(&mut bytes) == Some(2 * count as u64) && bytes.first() == Some(&1)
}

/// The first `count` levels of one bit, 64 to a word.
pub(super) fn decode_levels(mut bytes: &[u8], count: usize) -> Option<Vec<u64>> {
    const STEP: usize = 56;
    let mut words = vec![0u64; count / 64 + 2];
    let mut next = 0;
    while next < count {
        let run = Run::read(&mut bytes, 1)?;
        let wanted = run.count.min(count - next);
        let repeated = 0u64.wrapping_sub(u64::from(run.bytes.first()? & 1));
        for done in (0..wanted).step_by(STEP) {
            let bits = if run.is_packed { unpack(run.bytes, STEP, done / STEP) } else { repeated };
            let bits = bits & ((1 << STEP.min(wanted - done)) - 1);
            let (word, shift) = ((next + done) / 64, (next + done) % 64);
            words[word] |= bits << shift;
            words[word + 1] |= (bits >> 1) >> (63 - shift);
        }
        next += wanted;
    }
    Some(words)
}

/// Adds the first `count` values to `values`. Those of 32 bits are right in their low half.
pub(super) fn decode_deltas(mut bytes: &[u8], count: usize, values: &mut Vec<i64>) -> Option<()> {
    const MAX_IN_MINIBLOCK: usize = 128;
    let mut size = || usize::try_from(unsigned(&mut bytes)?).ok();
    let (in_block, miniblocks, total) = (size()?, size()?, size()?);
    let in_miniblock = in_block
        .checked_div(miniblocks)
        .filter(|size| (1..=MAX_IN_MINIBLOCK).contains(size) && size % 8 == 0)?;
    let mut value = signed(&mut bytes).filter(|_| count <= total)?;
    let first = values.len();
    values.resize(first + count, value);
    let mut rest = values[first..].get_mut(1..).unwrap_or_default();
    let mut deltas = [0; MAX_IN_MINIBLOCK];
    while !rest.is_empty() {
        let least = signed(&mut bytes)?;
        for &width in bytes.split_off(..miniblocks)? {
            let width = usize::from(width);
            let sums = rest.split_off_mut(..in_miniblock.min(rest.len()))?;
            if sums.is_empty() {
                break;
            }
            let later = bytes.get(in_miniblock * width / 8..).filter(|_| width <= 64)?;
            value = if width <= 32 {
                unpack_all(bytes, width, &mut deltas[..sums.len().next_multiple_of(8)]);
                add_up(value, least, deltas.iter().map(|&delta| delta.into()), sums)
            } else {
                add_up(value, least, (0..).map(|position| unpack(bytes, width, position)), sums)
            };
            bytes = later;
        }
    }
    Some(())
}

/// Fills `sums` with the values that follow `value`, and gives the last.
#[inline]
fn add_up(mut value: i64, least: i64, deltas: impl Iterator<Item = u64>, sums: &mut [i64]) -> i64 {
    for (sum, delta) in sums.iter_mut().zip(deltas) {
        value = value.wrapping_add(least.wrapping_add_unsigned(delta));
        *sum = value;
    }
    value
}
