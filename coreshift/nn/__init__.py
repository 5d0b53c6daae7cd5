"""What pipeline and trainer share of torch: backbones, light transforms and devices."""
