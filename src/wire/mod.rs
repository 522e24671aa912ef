//! Kafka messages and record batches. No I/O.
