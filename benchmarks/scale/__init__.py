"""Speed and memory at a given catalogue size, beside the peers."""
