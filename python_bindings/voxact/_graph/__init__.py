"""Export, and the runtime from Python."""
