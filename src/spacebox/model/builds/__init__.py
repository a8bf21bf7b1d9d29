"""What a template is built from, read with no I/O."""
