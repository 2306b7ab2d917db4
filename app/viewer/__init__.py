"""What every feature's view shares."""
