"""The gate against its fastest peers, as whole processes. Run it with `make bench`."""
