"""What the commands share: flags, progress and safe text."""
