"""The isolation boundaries, behind one interface."""
