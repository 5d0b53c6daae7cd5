"""Synthetic style shifts: corruptions, DiagViB-style rendering, and background swaps with SAM."""
