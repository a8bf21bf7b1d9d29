"""What may leave a sandbox: policies, and the verdicts that follow from them."""
