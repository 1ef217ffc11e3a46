"""The batched tensor environment, and the Gymnasium faces of the same tasks."""
