"""Rollouts of an agent's episodes, whose positions are turns."""
