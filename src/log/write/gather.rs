//! Turns a run of a log's bytes into whole aligned blocks for one direct write.

use crate::io::{Arena, BLOCK, Slice};

/// The blocks of `slice` that can be written from where they are, when its
/// first byte goes `phase` bytes into a block of the file.
fn in_place(slice: &Slice, phase: usize, len_min: usize) -> Option<std::ops::Range<usize>> {
    let start = (BLOCK - phase) % BLOCK;
    let len = slice.len().checked_sub(start)? / BLOCK * BLOCK;
    (slice.phase() == phase && len >= len_min.max(BLOCK)).then_some(start..start + len)
}

/// `slices` start at a block boundary of the file. What does not already lie
/// aligned in memory is copied, and the last block is filled up with zeros.
pub(in crate::log) fn gather(
    slices: &[Slice],
    in_place_min: usize,
    scratch: &mut Arena,
) -> Vec<Slice> {
    let mut parts = Vec::new();
    let mut to_copy: Vec<&[u8]> = Vec::new();
    let mut phase = 0;
    for slice in slices {
        match in_place(slice, phase, in_place_min) {
            Some(blocks) => {
                to_copy.push(&slice[..blocks.start]);
                parts.extend(copy_to_blocks(&to_copy, scratch));
                to_copy.clear();
                to_copy.push(&slice[blocks.end..]);
                parts.push(slice.slice(blocks));
            }
            None => to_copy.push(slice),
        }
        phase = (phase + slice.len()) % BLOCK;
    }
    parts.extend(copy_to_blocks(&to_copy, scratch));
    parts
}

fn copy_to_blocks(sources: &[&[u8]], scratch: &mut Arena) -> Vec<Slice> {
    let mut left: usize = sources.iter().map(|source| source.len()).sum();
    let mut sources = sources.iter().copied();
    let mut source: &[u8] = &[];
    let mut parts = Vec::new();
    while left > 0 {
        // The arena only ever gives out whole blocks, so this is aligned.
        let mut blocks = scratch.take_some(left.next_multiple_of(BLOCK));
        let mut room = &mut blocks[..];
        while !room.is_empty() && left > 0 {
            while source.is_empty() {
                source = sources.next().expect("`left` counts the sources");
            }
            let len = room.len().min(source.len());
            let (filled, rest) = room.split_at_mut(len);
            filled.copy_from_slice(&source[..len]);
            (room, source, left) = (rest, &source[len..], left - len);
        }
        room.fill(0);
        parts.push(blocks.freeze());
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_slices_comes_out_whole_and_aligned() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut source, mut scratch) = (Arena::new(16 * BLOCK, 0), Arena::new(4 * BLOCK, 0));
        let mut uncopied = 0;
        for _ in 0..500 {
            let (mut slices, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..rng.usize(1..8) {
                if rng.bool() {
                    source.align(expected.len() % BLOCK);
                }
                let mut slice = source.take_some(rng.usize(1..5 * BLOCK));
                rng.fill(&mut slice);
                expected.extend_from_slice(&slice);
                slices.push(slice.freeze());
            }
            let parts = gather(&slices, BLOCK, &mut scratch);
            assert!(
                parts
                    .iter()
                    .all(|part| part.phase() == 0 && part.len() % BLOCK == 0)
            );
            expected.resize(expected.len().next_multiple_of(BLOCK), 0);
            assert_eq!(
                parts
                    .iter()
                    .map(|part| &part[..])
                    .collect::<Vec<_>>()
                    .concat(),
                expected
            );
            uncopied += parts
                .iter()
                .filter(|part| {
                    slices
                        .iter()
                        .any(|slice| slice.as_ptr_range().contains(&part.as_ptr()))
                })
                .count();
        }
        assert!(uncopied > 100, "aligned slices are written in place");
    }
}
