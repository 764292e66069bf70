"""Studying the episodes in an Inspect log, by replaying them in Inspect."""
