"""Typed settings, validated once where they are read. Their values live in params.yaml alone."""
