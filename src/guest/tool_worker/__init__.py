"""The trusted worker that runs an app's Python tools."""
