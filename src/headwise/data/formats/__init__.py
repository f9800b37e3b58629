"""One reader for each kind of file, and the parts that they share."""
