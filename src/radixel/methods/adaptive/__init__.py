"""Adaptive compression and clustering, as described in `docs/methods.md`."""
