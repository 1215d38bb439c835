"""Measures CPU time and peak memory for each kind of input, at a large size and a tenth of it."""
