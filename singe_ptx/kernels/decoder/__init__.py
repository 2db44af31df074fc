"""Positions and the cache, routing, and sampling."""
