"""What checkpoints and exported programs share: the file, and trees written as JSON."""
