"""One file a step: each reads sealed outputs and writes one of its own."""
