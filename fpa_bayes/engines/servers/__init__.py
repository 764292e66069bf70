"""Models behind HTTP: one file for each kind of server."""
