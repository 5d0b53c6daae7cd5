"""From scores to flags, by normal images alone: p-values, thresholds, the fusion of heads, and drift."""
