"""Development tools. They run from a bare checkout: `python3 -m tools.validate`, `python3 -m tools.bench`."""
