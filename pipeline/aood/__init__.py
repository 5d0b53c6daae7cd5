"""The stages `saliency` and `aood`: auxiliary out-of-distribution (A-OOD) twins of the training images."""
