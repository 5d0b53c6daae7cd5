"""From pixels to features, for images in a store and for images that a user gives."""
