"""The forms of the stream that other libraries' trainers accept. Each imports its library."""
