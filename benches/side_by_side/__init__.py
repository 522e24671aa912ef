"""Measures ringmill beside fio and Apache Kafka, in one run on one machine."""
