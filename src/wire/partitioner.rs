//! The partition that a key goes to, as the Java client picks it.

/// `partitions` is at least 1.
pub fn partition_for_key(key: &[u8], partitions: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_the_java_client() {
        let hashes: [(&str, i32); 5] = [
            ("21", -973_932_308),
            ("abc", 479_470_107),
            ("foobar", -790_332_482),
            ("a-little-bit-long-string", -985_981_536),
            ("a-little-bit-longer-string", -1_486_304_829),
        ];
        for (key, hash) in hashes {
            let expected = (hash & i32::MAX) as usize % 1009;
            assert_eq!(partition_for_key(key.as_bytes(), 1009), expected, "{key}");
        }
    }
}
