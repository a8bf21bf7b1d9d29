"""The gateway: all that a guest sends to the outside ends here, and only what is allowed goes on."""
