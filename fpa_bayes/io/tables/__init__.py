"""Rollouts as tidy tables.

`delimited`, `records` and `frames` turn a source into batches of raw cells, `parsing` turns those
into one typed table, and `assembly` turns that into datasets. `export` goes the other way.
"""
