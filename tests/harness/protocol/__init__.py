"""Kafka's requests, records and segment files."""
