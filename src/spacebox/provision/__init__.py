"""Set-up, as root: fetches and builds what a home needs, checks the host, and takes it all away again."""
