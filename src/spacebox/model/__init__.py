"""Values and rules that every role shares. No I/O."""
