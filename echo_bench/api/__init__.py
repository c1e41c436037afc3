"""One function for each command: all that the command line can do. Nothing here prints."""
