"""Python that starts before its job is known. Only a server's waiting sandboxes have this package."""
