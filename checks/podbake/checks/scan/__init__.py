"""One pass over a layer, and what is recognised in a file on the way."""
