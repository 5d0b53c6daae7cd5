"""Make a model from normal images, teach it more, and move it to a new site."""
