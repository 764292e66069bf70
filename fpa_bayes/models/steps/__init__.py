"""The default model, which follows how a response really branches."""
