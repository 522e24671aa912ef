"""Broker processes and what surrounds them, for the client tests and the benchmarks."""
