"""Speed and memory of the product's own code, beside a plain version. Run with `make bench`."""
