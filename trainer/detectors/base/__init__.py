"""What all detectors share: an encoder turns pixels into features, and a scorer turns features into novelty."""
