"""The web console: static files that use the public API, and the routes that serve them."""
