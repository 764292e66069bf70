"""The model of a numeric outcome's mean."""
