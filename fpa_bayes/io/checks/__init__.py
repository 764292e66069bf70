"""Rollouts whose true outcome someone has given.

`ids` names rollouts, `sheets` reads and writes the files, `truths` reads what was typed, and
`matching` puts it all into the datasets.
"""
