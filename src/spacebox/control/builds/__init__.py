"""Makes releases: from Dockerfiles, images and sandboxes."""
