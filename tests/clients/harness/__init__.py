"""Broker processes and what surrounds them, for the client and fault tests and the benchmarks."""
