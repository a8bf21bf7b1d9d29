"""Makes, reads and removes layers. Only chrooted children look at what a tenant has sent."""
