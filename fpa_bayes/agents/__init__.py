"""What finishes an episode: a user's function, or an Inspect task."""
