"""What the tests stand on: the seal around them, real servers, and a plain HTTP client."""
