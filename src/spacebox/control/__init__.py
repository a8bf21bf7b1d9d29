"""The use cases, and the controller that carries operations out."""
