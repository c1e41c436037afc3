"""Images that another file names, such as a table of labels or a file of boxes."""
