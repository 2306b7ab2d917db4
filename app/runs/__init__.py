"""What is asked, the pair that runs it, and the jobs that hold the models meanwhile."""
