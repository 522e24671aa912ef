"""What the client tests, the fault tests and the benchmarks share.

The fault tests run without the virtualenv, so only `protocol.confluent` may import from it.
"""
