"""The run folder: its records, its journal, and reading and writing it."""
