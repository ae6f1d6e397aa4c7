"""What a multiway model provides, and everything that is built on that once for all of them."""
