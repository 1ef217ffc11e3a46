"""Typed, validated settings. Nothing here imports torch, so a bad flag is answered at once."""
