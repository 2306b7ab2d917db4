"""What the tabs share: the server, the queue, the host's policy and the controls."""
