"""The suite `modes`: every runtime mode, against servers that it starts itself."""
