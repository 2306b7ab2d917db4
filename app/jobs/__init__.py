"""What the page, the command line and the Python calls all run. torch loads on first use."""
