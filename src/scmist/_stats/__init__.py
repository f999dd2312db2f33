"""The statistics that two or more methods need. Arrays go in, and arrays come out."""
