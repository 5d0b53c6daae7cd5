"""The stages `link` and `pair`: list the sources, decode and group the images, split them, and write stores."""
