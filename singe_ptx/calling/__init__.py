"""Turning a call into launches: front ends read arguments, and programs run plans."""
