"""One reader a family of file formats. Each gives a `Raster`: the numbers in the file, and what it says of them."""
