"""Give a trainer's losses to its echoed stream, and log its summary. Each imports its trainer."""
