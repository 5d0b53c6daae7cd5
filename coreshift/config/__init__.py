"""Typed settings with their defaults, validated once where they are read. A detector's settings lie with it."""
