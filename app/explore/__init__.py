"""One prompt through one pair, round by round."""
