"""A raster is a picture of any numeric type and any number of bands, read a region at a time."""
