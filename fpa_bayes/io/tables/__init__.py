"""Rollouts as tidy tables.

`delimited` and `typed` read a source's cells, `parsing` gives them their meaning, and `assembly`
turns them into datasets. `export` goes the other way.
"""
