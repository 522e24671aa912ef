"""Sockets, network namespaces and TLS certificates."""
