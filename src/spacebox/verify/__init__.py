"""`spacebox verify`: tries each promise on a live installation."""
